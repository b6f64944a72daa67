"""Two libraries that cannot be in one process."""

from __future__ import annotations

from dataclasses import dataclass

from tfrepair.loader.installation import Library
from tfrepair.model import NO_NAMES, Component, Finding, Names, Severity
from tfrepair.model.binary import Release
from tfrepair.model.remedy import SEPARATION_COST, Demand, Remedy
from tfrepair.packages.installed import Installed


@dataclass(frozen=True)
class Side:
    library: Library
    remedy: Remedy | None  # None if no edit of this library would do
    user: Installed | None = None  # what loads it, if it is the system's
    names: Names = NO_NAMES  # those that its remedy must cover, besides the collision's

    @property
    def package(self) -> Installed:
        return self.user or self.library.package


@dataclass(frozen=True)
class Collision:
    code: str
    severity: Severity
    harmed: Side
    other: Side
    message: str  # a sentence that names both libraries, so that it reads right of either
    evidence: tuple[str, ...]
    at_source: str
    likelihood: int  # that it is what crashed, from 0 to 100; only the order means anything
    symbols: Names = NO_NAMES  # those that meet
    names: Names = NO_NAMES  # those that a remedy must cover
    component: Component | None = None
    # The harmed library is safe if it is loaded before the other.
    safe_first: bool = False
    embedded: tuple[Release, ...] = ()
    host: Installed | None = None  # whose import loads the other library, if not the other side's

    @property
    def cause(self) -> Installed:
        """The package that does the harm if it is imported first."""
        return self.host or self.other.package

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.harmed, self.other

    @property
    def key(self) -> tuple[str, str, str, str]:
        """What stays the same when either library is edited."""
        component = self.component.value if self.component else ""
        return self.code, self.harmed.package.key, self.other.package.key, component

    def finding(self, side: Side) -> Finding:
        """Return it as a finding in the library of one side."""
        return Finding(
            *(self.code, self.severity, side.library.member, self.message),
            repair=side.remedy.value if side.remedy else None,
            at_source=self.at_source,
            component=self.component,
            symbols=self.symbols,
            evidence=self.evidence,
            embedded=self.embedded,
        )

    def demand(self, side: Side, *, separating: bool) -> Demand:
        """Return what it asks of one side. `separating` if a new pybind11 registry is accepted."""
        finding, remedy = self.finding(side), side.remedy
        if remedy is Remedy.SEPARATE and not separating:
            way_out = f"--separate-pybind11 repairs it, at a cost: {SEPARATION_COST}"
            finding = finding._replace(repair=None, evidence=(*finding.evidence, way_out))
            remedy = None
        return Demand(finding, remedy, self.names | side.names, side.library.name)
