"""The working state of one diagnosis, and its result."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product, repeat
from typing import Any

from tfrepair.diagnose.advice import Advice
from tfrepair.diagnose.copies import Contents, survey
from tfrepair.facts.libc import Libc
from tfrepair.facts.libraries import BUNDLED_HASH, LOOKUP_FUNCTIONS
from tfrepair.hosts.catalog import Catalog
from tfrepair.loader import loader_for
from tfrepair.model import Binary, Copy, Edit, Finding, Names, Policy, Severity
from tfrepair.model.mentions import Mentions
from tfrepair.support.lean import Excerpt


@dataclass
class Diagnosis:
    """Keyed by member name."""

    findings: list[Finding] = field(default_factory=list)
    edits: dict[str, Edit] = field(default_factory=dict)
    copies: dict[str, list[Copy]] = field(default_factory=dict)
    groups: list[set[str]] = field(default_factory=list)  # each must be repaired as one

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity is Severity.ERROR]


@dataclass(frozen=True)
class WheelFacts:
    """What the analysis needs of a wheel besides its binaries."""

    name: str
    folders: frozenset[str]  # installed ones that hold a library
    requires_tensorflow: bool = False
    mentions: Mentions = field(default_factory=Mentions)
    libc: Libc = Libc.GLIBC
    live_rpaths: Names = frozenset()  # of an installed package: those whose folders exist


class Case:
    """One wheel beside one TensorFlow. Each step of the diagnosis adds findings and edits."""

    def __init__(
        self, binaries: Sequence[Binary], facts: WheelFacts, catalog: Catalog, policy: Policy
    ) -> None:
        self.binaries = binaries
        self.facts = facts
        self.catalog = catalog
        self.target = catalog.target
        self.policy = policy
        self.loader = loader_for(binaries, catalog, facts.libc)
        self.advice = Advice(self.target.platform.format, binaries)
        self.contents: dict[Binary, Contents] = {b: survey(b, catalog) for b in binaries}
        self.global_libraries: dict[Binary, bool] = {}  # what `may_be_global` has found
        self._providers: dict[str, str] = {}  # of all that `providers` was asked
        self._suffix = ".tfr" + hashlib.sha256(facts.name.encode()).hexdigest()[:6]
        self.result = Diagnosis(
            copies={b.member: list(found.copies.values()) for b, found in self.contents.items()}
        )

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
                replace(finding, repair=None, at_source=advice, evidence=evidence)
            )
            return False
        self.result.findings.append(finding)
        return True

    @cached_property
    def searchers(self) -> dict[Binary, str]:
        """The libraries that can look names up, or link one of the project's that can.

        Each has its strings, every one ended by a NUL.
        """
        calling = {
            b
            for b in self.binaries
            if LOOKUP_FUNCTIONS & b.imports or LOOKUP_FUNCTIONS & b.optional_imports
        }
        own = {binary for binary in calling if not BUNDLED_HASH.search(binary.file_name)}
        return {
            binary: "\0".join((*binary.texts, ""))
            for binary in self.binaries
            if binary in calling
            or any(self.loader.sibling(binary, name) in own for name in binary.needed)
        }

    def private(self, symbol: str) -> str:
        """Return the name that a symbol takes throughout this wheel, and in no other."""
        return symbol + self._suffix

    def findings_of(self, binary: Binary) -> list[Finding]:
        """Return what has been reported of this library so far."""
        return [finding for finding in self.result.findings if finding.member == binary.member]

    def providers(self, *sets: Names) -> Mapping[str, str]:
        """Return the dependency that provides each of these names."""
        new = [names.difference(self._providers) for names in sets]
        for library, names in product(self.target.index.libraries, new):
            provided = self.catalog.provided_by(library, names)
            self._providers.update(zip(provided, repeat(self.loader.dependency_on(library))))
        return Excerpt(self._providers, sets)

    def edit_of(self, binary: Binary) -> Edit:
        """Return the edit planned for this library so far, which may be empty."""
        return self.result.edits.get(binary.member, Edit())

    def edit(self, binary: Binary, **changes: Any) -> None:
        """Set these fields of the library's edit. An edit that is still empty is not recorded."""
        edit = replace(self.edit_of(binary), **changes)
        if edit != Edit():
            self.result.edits[binary.member] = edit
