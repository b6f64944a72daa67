"""A finding with the package that it is reported under, and what might be done about it."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, replace
from typing import Literal

from tfrepair.diagnose.collisions.collision import Collision
from tfrepair.loader.import_names import import_name, module_name
from tfrepair.loader.installation import Library
from tfrepair.model import Finding, Severity
from tfrepair.model.run import Workaround
from tfrepair.packages.installed import Installed

Step = tuple[Literal["pin", "rebuild", "search-path", "install", "change"], str]


@dataclass(frozen=True)
class Fault:
    package: Installed
    finding: Finding
    other: Library | None = None
    advice: tuple[Step, ...] = ()
    workarounds: tuple[Workaround, ...] = ()  # to be tried, and not advised until they work
    collision: Collision | None = None

    @staticmethod
    def of(collision: Collision) -> Fault:
        harmed, other = collision.harmed, collision.other.library
        return Fault(harmed.package, collision.finding(harmed), other, collision=collision)

    @property
    def key(self) -> tuple[str, str, str | None, str | None]:
        """What tells it from the others of an environment, before and after an edit."""
        finding, other = self.finding, self.other.path if self.other else None
        return finding.code, self.package.key, finding.member, other

    def graded(self, severity: Severity) -> Fault:
        return replace(self, finding=self.finding._replace(severity=severity))

    def showing(self, *evidence: str) -> Fault:
        lines = tuple(dict.fromkeys((*self.finding.evidence, *evidence)))
        return replace(self, finding=self.finding._replace(evidence=lines))


def error(code: str, library: Library | None, message: str, *evidence: str) -> Finding:
    member = library.member if library else None
    return Finding(code, Severity.ERROR, member, message, evidence=evidence)


def named(library: Library) -> str:
    """Return a library by its package, or by its path if it has none."""
    return str(library) if library.package.is_package else library.path


def pip_install(requirement: str) -> str:
    return shlex.join(["pip", "install", requirement])


def preloading(library: Library) -> Workaround:
    setting = f"LD_PRELOAD={shlex.quote(library.path)}"
    return Workaround("preload", f"start it with {setting}", {"LD_PRELOAD": library.path})


def setting(name: str, value: str, cost: str = "") -> Workaround:
    text = f"start it with {name}={shlex.quote(value)}{cost}"
    return Workaround("variable", text, {name: value})


def importing(package: Installed, library: Library | None = None) -> tuple[Workaround, ...]:
    """Return the imports that may load a library early: its package, and then its very module."""
    if not package.is_package:
        return ()
    top = import_name(package, library.member if library else "")
    own = module_name(library) if library and library.package is package else None
    return tuple(
        Workaround("import-order", f"import {name} before anything else", prelude=f"import {name}")
        for name in dict.fromkeys(filter(None, (top, own)))
        if all(map(str.isidentifier, name.split(".")))
    )
