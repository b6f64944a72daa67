"""Why a library, a symbol or a symbol's version is missing, and who should have had it."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from tfrepair.diagnose.collisions.evidence import short
from tfrepair.diagnose.failures import pins
from tfrepair.diagnose.failures.fault import (
    Fault,
    Step,
    error,
    importing,
    named,
    preloading,
    setting,
)
from tfrepair.diagnose.failures.near_names import Wanted
from tfrepair.diagnose.failures.shadowed import Shadowed
from tfrepair.facts import gpu
from tfrepair.facts.interfaces import BASE_LIBRARY, CXX_RUNTIME
from tfrepair.loader.installation import Installation, Library
from tfrepair.loader.loads import Loads
from tfrepair.loader.process import Load, Process
from tfrepair.loader.system import default_folders
from tfrepair.model.linkage import EXPORT
from tfrepair.model.run import Workaround
from tfrepair.packages.installed import Installed
from tfrepair.support.patterns import regex
from tfrepair.support.words import listed
from tfrepair.symbols.string_abi import abi_mismatch

_PYTHON_API = regex(r"_?Py[A-Z_]")
_SAME_CLASS = 3  # the distance of a name that has nothing else in common
_LEAST_FAMILY = 3  # characters that the libraries of one project have in common
_LEAST_PREFIX = 4  # characters of a C name that tell whose it is


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


@dataclass
class Missing:
    """Explains each for one installation. `seen` is the process of a run, if there was one."""

    loads: Loads
    shadowed: Shadowed
    seen: Process[Library] | None = None

    @property
    def installation(self) -> Installation:
        return self.loads.installation

    @cached_property
    def _packaged(self) -> list[Library]:
        return [library for own in self.installation.of.values() for library in own]

    @cached_property
    def _folders(self) -> list[str]:
        """Where libraries of no package lie: beside Python, as conda's do, and the system's."""
        python, arch = self.installation.python, self.installation.arch
        prefix = [str(Path(python.path).parent.parent / "lib")] if python else []
        return [*prefix, *self.installation.library_path, *default_folders(arch)]

    def _process(self, user: Library) -> Process[Library]:
        known = (self.seen, self.loads.alone.get(user.package))
        found = next((each for each in known if each and user in each.numbers), None)
        return found or self.installation.bind([Load(user)])

    def _relatives(self, name: str) -> Iterator[Library]:
        """Yield each release and copy of a library, the packages' first."""
        stem = pins.family(name)
        yield from (x for x in self._packaged if pins.family(x.name) == stem)
        for folder in filter(os.path.isdir, self._folders):
            files = sorted(f for f in os.listdir(folder) if f.startswith(stem))  # noqa: PTH208
            paths = (f"{folder}/{file}" for file in files if pins.family(file) == stem)
            yield from filter(None, map(self.installation.at, paths))

    def _is_near(self, package: Installed, other: Installed) -> bool:
        return package is other or (other.is_package and self.loads.uses(package, other))

    def library(self, name: str, user: Library | None, package: Installed) -> Fault:
        """`package` is the one that wanted it, through `user` or by opening it."""
        file = name.rpartition("/")[2]
        start = f"{named(user)} needs {file}" if user else f"{package} opens {name}"
        if user and user.package is not package:
            start += f" for {package}"

        def fault(rest: str, other: Library | None, *advice: Step) -> Fault:
            finding = error("missing-library", user, f"{start}, {rest}.")
            return Fault(package, finding, other, advice)

        found = sorted(self._relatives(file), key=lambda x: not self._is_near(package, x.package))
        if exact := next((x for x in found if file in (x.name, x.file_name)), None):
            folder = posixpath.dirname(exact.path)
            tries = (*importing(exact.package, exact), setting("LD_LIBRARY_PATH", folder))
            whose = f"{exact.package} has it" if exact.package.is_package else "it is"
            text = f"load it first, or put {folder} in LD_LIBRARY_PATH"
            rest = f"which the loader does not find: {whose} in {folder}, where it does not look"
            return replace(fault(rest, exact, ("search-path", text)), workarounds=tries)
        if (other := self.other_release(file, package)) and other.package is not package:
            guess = pins.release_with(file, other)
            rest = f"but {other.package} is another release, and has {other.name}"
            return fault(rest, other, *pins.pin(self.installation, package, other.package, guess))
        if other := user and self.other_variant(file, user):
            rest = (
                f"which {other.package} lacks: it is another variant or release than was built for"
            )
            return fault(rest, other, *pins.pin(self.installation, package, other.package))
        absent = self._absent_requirements(package)
        asked = [("install", f"{package} requires {absent}, which is not installed")] * bool(absent)
        if gpu.OPTIONAL_LIBRARY.match(file):
            text = (
                f"install the driver or toolkit that has {file}, or a CPU build of {package.name}"
            )
            rest = "a library for a GPU that this machine lacks"
        else:
            text = f"install the package of your system that has {file}"
            rest = "which no package and no folder of the system has"
        if other := next((x for x in found if not x.package.is_package), None):
            rest += f"; {other.path} is another release"
            text += f", or a build of {package.name} for {other.name}"
        return fault(rest, other, *asked, ("install", text))  # type: ignore[arg-type]

    def other_release(self, name: str, package: Installed) -> Library | None:
        """Return the library of that name but for its number, in a package that this one uses."""
        stem = pins.family(name)
        own = (x for x in self._packaged if pins.family(x.name) == stem)
        return next((x for x in own if self._is_near(package, x.package)), None)

    def other_variant(self, name: str, user: Library) -> Library | None:
        """Return a library of another package that it links, and whose name is akin to this one."""
        stem, links = pins.family(name), self._process(user).dependencies.get(user, {}).values()
        others = (x for x in links if x and x.package.is_package and x.package is not user.package)
        for other in others:
            is_alike = _in_common(name, other.name) >= len("lib") + _LEAST_FAMILY
            if stem.startswith(f"{pins.family(other.name)}_") or (
                is_alike and not gpu.OPTIONAL_LIBRARY.match(name)
            ):
                return other
        return None

    def _absent_requirements(self, package: Installed) -> str:
        installed = {each.key for each in self.installation.packages}
        wanted = pins.requirements(self.installation, package)
        keys = {r.name.lower().replace("_", "-").replace(".", "-"): r.name for r in wanted}
        return listed(name for key, name in keys.items() if key not in installed)

    def version(
        self, version: str, user: Library | None, provider: Library, package: Installed
    ) -> Fault:
        kind = version.rpartition("_")[0]
        offered = [
            v for v in provider.file.versions if re.fullmatch(rf"{re.escape(kind)}_[\d.]+", v)
        ]
        newest = max(offered, key=_numbers, default=None)
        is_old = newest and _numbers(newest) < _numbers(version)
        state = f"is too old: it ends at {newest}" if is_old else "is another release or build"
        message = f"{named(user) if user else package} needs {version} of {provider.name}"
        message += f", and {named(provider)} {state}"
        copies = (x for x in self._relatives(provider.name) if x.name == provider.name)
        better = next((x for x in copies if version in x.file.versions), None)
        advice = pins.pin(self.installation, package, provider.package)
        evidence = self._why_taken(provider) if better else ()
        if better:
            message += f". It is loaded in place of {named(better)}, which has that version"
        elif not advice:
            way = "a newer system"
            if provider.name == CXX_RUNTIME:
                way = "a newer libstdc++, such as conda-forge's libstdcxx"
            elif not BASE_LIBRARY.match(provider.name):
                way = f"a {provider.name} that has {version}"
            advice = (("install", f"use {way}, or a build of {package.name} for older systems"),)
        finding = error("missing-version", user, f"{message}.", *evidence)
        return Fault(package, finding, provider, advice, self._in_place(better, user, package))

    def _why_taken(self, library: Library) -> tuple[str, ...]:
        if posixpath.dirname(library.path) in map(os.path.realpath, self.installation.library_path):
            return (f"LD_LIBRARY_PATH leads to {library.path}",)
        if self.seen and (load := self.seen.load_of.get(library)):
            return (f"{named(load.library)} was the first to need a {library.name}",)
        return ()

    def _in_place(
        self, better: Library | None, user: Library | None, package: Installed
    ) -> tuple[Workaround, ...]:
        return (*importing(package, user), preloading(better)) if better else ()

    def symbol(self, name: str, user: Library, package: Installed, version: str = "") -> Fault:
        fault = self._symbol(name, user, package, version)
        fault = replace(fault, finding=fault.finding._replace(symbols=frozenset([name])))
        return self.shadowed.blame(fault, user, fault.other)

    def _symbol(self, name: str, user: Library, package: Installed, version: str) -> Fault:
        def fault(rest: str, other: Library | None, *advice: Step) -> Fault:
            finding = error("missing-symbol", user, f"{named(user)} needs {short(name)}, {rest}.")
            return Fault(package, finding, other, advice)

        installation, process = self.installation, self._process(user)
        if _PYTHON_API.match(name):
            release = installation.interpreter and installation.interpreter.version
            python = f"Python {release}" if release else "this Python"
            text = f"install a release of {package.name} that supports {python}"
            return fault(f"which {python} does not have", None, ("pin", text))
        scope = process.search_list(user)[1:]
        if not self.seen and (meant_one := next((x for x in scope if _has(x, name)), None)):
            # Alone it loads, so in the program that failed a namesake came first.
            copies = (x for x in self._relatives(meant_one.name) if x.name == meant_one.name)
            if worse := next((x for x in copies if not _has(x, name)), None):
                rest = f"which {named(meant_one)} has, but {named(worse)} is loaded in its place"
                tries = self._in_place(meant_one, user, package)
                return replace(fault(rest, worse), workarounds=tries)
            if not version:
                rest = f"which {named(meant_one)} has here, so the failure loaded another file"
                return fault(rest, None, ("change", "run the program that failed with --script"))
        for taken in (x for x in scope if not BASE_LIBRARY.match(x.name)):
            copies = (x for x in self._relatives(taken.name) if x.name == taken.name)
            if better := next((x for x in copies if x not in scope and _has(x, name)), None):
                rest = f"which {named(better)} has, but {named(taken)} is loaded in its place"
                tries = self._in_place(better, user, package)
                blamed = fault(rest, taken).showing(*self._why_taken(taken))
                return replace(blamed, workarounds=tries)
        named_for = (d for d, versions in user.file.needed_versions.items() if version in versions)
        meant = [x for d in named_for if (x := process.dependencies[user].get(d))]
        lenders = [x for x in self._packaged if x not in scope and _has(x, name)]
        lenders.sort(key=lambda x: not self._is_near(package, x.package))
        near = [x for x in self._packaged if x is not user and self._is_near(package, x.package)]
        if not (lenders and lenders[0] in near):
            if found := _should_have(name, meant or scope) or _should_have(name, near):
                other, reason, evidence = found
                advice = pins.pin(installation, package, other.package) or (
                    ("install", f"use the {other.name} that {package} was built for"),
                )
                rest = f"which {named(other)} should have: {reason}"
                return fault(rest, other, *advice).showing(*evidence)
        text = f"only the maintainers of {package.name} can fix it: link the library that has it"
        if lenders:
            rest = f"which {lenders[0]} has, but it does not link that library"
            return replace(
                fault(rest, lenders[0], ("rebuild", text)), workarounds=(preloading(lenders[0]),)
            )
        links = f"it links {listed(user.linkage.needed, 8) or 'no library'}"
        return fault("which no installed library has", None, ("rebuild", text)).showing(links)


def _in_common(one: str, other: str) -> int:
    return len(list(takewhile(bool, map(str.__eq__, one, other))))


def _has(library: Library, name: str) -> bool:
    return bool(len(library.linkage.named([name], EXPORT)))


def _should_have(
    name: str, libraries: list[Library]
) -> tuple[Library, str, tuple[str, ...]] | None:
    """Return the library with the nearest names, why it lacks this one, and what shows that."""
    wanted, ranked = Wanted(name), []
    is_cxx = wanted.readable != name
    least = len(wanted.path[0]) + len("_ZN1") if is_cxx else _LEAST_PREFIX
    prefix = re.sub(r"^_Z(?:T[VIST])?NK?", "_ZN", name)
    for number, library in enumerate(libraries):
        names = library.linkage.names(library.linkage.rows(EXPORT))
        near = min(wanted.among(names), default=None) if is_cxx else None
        alike = (each for each in names if each.startswith(prefix[:least]))
        common = max((_in_common(prefix, each) for each in alike), default=0)
        if near or (common and not BASE_LIBRARY.match(library.name)) or len(libraries) == 1:
            ranked.append((near.distance if near else 9, -common, number, near))
    if not ranked:
        return None
    _, common, number, near = min(ranked)
    library = libraries[number]
    evidence = (f"it has {short(near.symbol)}",) if near and near.distance < _SAME_CLASS else ()
    if not (near or common) and not library.file.versions.difference([library.name]):
        return None
    if near and (abi := abi_mismatch(name, near.symbol)):
        return library, f"it has another C++ ABI, {abi.offered} and not {abi.needed}", evidence
    if near and near.distance < _SAME_CLASS:
        return library, f"it is another release, with {near.difference}", evidence
    if gpu.TENSORFLOW_NAME.search(name) and "cpu" in str(library.package).partition("+")[2]:
        return library, "it is a variant that was built without a GPU", evidence
    return library, "it is another release or variant than was built for", evidence
