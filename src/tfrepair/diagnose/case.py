"""The working state of one diagnosis, and its result."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product, repeat
from typing import Any, NamedTuple

from tfrepair.diagnose.advice import Advice
from tfrepair.diagnose.copies import Contents, survey
from tfrepair.facts.libc import Libc
from tfrepair.hosts.catalog import Catalog
from tfrepair.loader import rules_for
from tfrepair.loader.layout import Layout
from tfrepair.loader.system import BaseSystem
from tfrepair.model import NO_NAMES, Binary, Copy, Edit, Finding, Names, Policy, Severity, Stub
from tfrepair.packages.openings import Openings
from tfrepair.support.lean import Excerpt


@dataclass
class Diagnosis:
    """Keyed by member name."""

    findings: list[Finding] = field(default_factory=list)
    edits: dict[str, Edit] = field(default_factory=dict)
    stubs: dict[str, Stub] = field(default_factory=dict)
    copies: dict[str, list[Copy]] = field(default_factory=dict)
    from_runtime: Names = frozenset()  # withdrawn, so that libstdc++'s are used in their place
    groups: list[set[str]] = field(default_factory=list)  # each must be repaired as one
    registered: Names = frozenset()  # what it has in the host's registries once it is repaired

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is Severity.ERROR]


class Facts(NamedTuple):
    """All that planning knows of a package, and of the world, besides its binaries."""

    name: str
    folders: frozenset[str]  # installed ones that hold a library
    requires_tensorflow: bool = False
    openings: Openings = Openings()
    libc: Libc = Libc.GLIBC
    system: BaseSystem = BaseSystem()
    live_rpaths: Names = frozenset()  # of an installed package: those whose folders exist
    of_hosts: Names = frozenset()  # the dependencies and imports that one host or another answers
    optional: Names = frozenset()  # the hosts that a plain install of the wheel does not bring
    # What other wheels of its release add to the host's registries, and the wheel that does.
    registered: Mapping[str, str] = {}
    # What known packages that link its libraries import from them, and a library that does.
    borrowed: Mapping[str, str] = {}


class Draft:
    """One package's libraries for one platform. Each step of planning adds findings and edits."""

    def __init__(
        self,
        binaries: Sequence[Binary],
        facts: Facts,
        policy: Policy,
        catalog: Catalog | None = None,
    ) -> None:
        self.facts, self.policy = facts, policy
        self.format = (catalog.target if catalog else binaries[0]).platform.format
        self.rules = rules_for(self.format, facts.libc)
        self.loader = Layout(binaries, self.rules, catalog)
        self.binaries = self.loader.binaries
        self.result = Diagnosis()
        # For each library, the siblings that it must link, to get their private names.
        self.lenders: dict[Binary, dict[Binary, None]] = {}
        self._made_private: dict[Binary, Names] = {}
        self._suffix = ".tfr" + hashlib.sha256(facts.name.encode()).hexdigest()[:6]

    def report(self, finding: Finding) -> bool:
        """Add a finding, and say whether the user wants it dealt with."""
        if self.policy.ignores(finding.code, finding.member):
            return False
        refused = self.policy.withheld.get((finding.code, finding.member))
        if refused and finding.severity is not Severity.ERROR:
            where = "" if refused.member == finding.member else f", because of {refused.member}"
            why = f"not repaired{where}. {refused.message}"
            advice = refused.at_source or finding.at_source
            evidence = (why, *refused.evidence, *finding.evidence)
            self.result.findings.append(
                finding._replace(repair=None, at_source=advice, evidence=evidence)
            )
            return False
        self.result.findings.append(finding)
        return True

    def private(self, symbol: str) -> str:
        """Return the name that a symbol takes throughout this package, and in no other."""
        return symbol + self._suffix

    @cached_property
    def _has_private(self) -> bool:
        return self._suffix in "".join(NO_NAMES.union(*(b.exports for b in self.binaries)))

    def made_private(self, binary: Binary) -> Names:
        """Return the names that it exports in their private form already."""
        if binary not in self._made_private:
            names = binary.exports if self._has_private else ()
            private = (name for name in names if name.endswith(self._suffix))
            self._made_private[binary] = frozenset(n.removesuffix(self._suffix) for n in private)
        return self._made_private[binary]

    def findings_of(self, binary: Binary) -> list[Finding]:
        """Return what has been reported of this library so far."""
        return [finding for finding in self.result.findings if finding.member == binary.member]

    def edit_of(self, binary: Binary) -> Edit:
        """Return the edit planned for this library so far, which may be empty."""
        return self.result.edits.get(binary.member, Edit())

    def edit(self, binary: Binary, **changes: Any) -> None:
        """Set these fields of the library's edit. An edit that is still empty is not recorded."""
        edit = self.edit_of(binary)._replace(**changes)
        if edit != Edit():
            self.result.edits[binary.member] = edit


class Case(Draft):
    """One package beside one release of one host."""

    def __init__(
        self, binaries: Sequence[Binary], facts: Facts, catalog: Catalog, policy: Policy
    ) -> None:
        super().__init__(binaries, facts, policy, catalog)
        self.catalog, self.target = catalog, catalog.target
        self.host = self.target.host
        self.advice = Advice(self.target, self.binaries)
        self.contents: dict[Binary, Contents] = {b: survey(b, catalog) for b in self.binaries}
        self._providers: dict[str, str] = {}  # of all that `providers` was asked
        self.result.copies = {
            binary.member: list(found.copies.values()) for binary, found in self.contents.items()
        }

    def providers(self, *sets: Names) -> Mapping[str, str]:
        """Return the dependency that provides each of these names."""
        new = [names.difference(self._providers) for names in sets]
        for library, names in product(self.target.index.libraries, new):
            provided = self.catalog.provided_by(library, names)
            self._providers.update(zip(provided, repeat(self.loader.dependency_on(library))))
        return Excerpt(self._providers, sets)
