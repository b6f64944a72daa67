"""`diff`: how two wheels or sets of libraries differ. It needs no TensorFlow."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tfrepair.commands.common.document import header, library_state
from tfrepair.commands.common.loading import Loaded, load, native_members, opened
from tfrepair.commands.common.results import Summary
from tfrepair.commands.common.workers import Workers
from tfrepair.facts.tensorflow import NAMESPACES
from tfrepair.model import NO_NAMES, Binary, Names
from tfrepair.packages.loose import Loose, group_inputs
from tfrepair.packages.package import File, Package
from tfrepair.packages.wheel.members import Member
from tfrepair.report.types import Delta, DiffReport, FileDiff, LibraryDiff, WheelSummary
from tfrepair.support.errors import InputError
from tfrepair.support.patterns import regex
from tfrepair.symbols.components import classify, message_classes

_VERSIONED_FOLDER = regex(r"^[^/]+(?=\.(?:dist-info|data)/)")
# What a rebuild changes in a library's name: a bundler's hash, and the Python it is for.
_BUILD_MARK = regex(r"-[0-9a-f]{8,}(?=\.)|\.(?:cpython-|cp)\d+\w*-[\w-]+(?=\.(?:so|pyd)$)")


def compare(old_path: Path, new_path: Path, jobs: int | None) -> DiffReport:
    with Workers(jobs) as workers:
        return _compare(old_path, _read(old_path, workers), new_path, _read(new_path, workers))


def _compare(old_path: Path, old: Loaded, new_path: Path, new: Loaded) -> DiffReport:
    components = _Components([*old.all_binaries(), *new.all_binaries()])
    files, libraries = [], []
    for before, after in _pairs(old.package, new.package):
        if not (file := _file(before, after)):
            continue
        files.append(file)
        was, now = _by_arch(old, before), _by_arch(new, after)
        for arch in sorted(was.keys() | now.keys()):
            libraries.append(_library(file["path"], arch, was.get(arch), now.get(arch), components))
    return {
        **header(0),
        "command": "diff",
        "old": _summary(old_path, old.package),
        "new": _summary(new_path, new.package),
        "tags": _delta(map(str, old.package.tags), map(str, new.package.tags)),
        "requirements": _delta(
            map(str, old.package.requirements), map(str, new.package.requirements)
        ),
        "files": files,
        "libraries": libraries,
    }


def _read(path: Path, workers: Workers) -> Loaded:
    try:
        package = opened(group_inputs([path])[0])
        loaded = load(package, native_members(package), workers)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if isinstance(package, Loose):  # only its libraries are compared, and it has no tags of its own
        loaded.package = replace(package, sources=(), tags=frozenset())
    return loaded


def _summary(path: Path, package: Package) -> WheelSummary:
    unpacked = sum(member.size for member in package.members.values())
    return {
        "path": str(path),
        "size": unpacked if isinstance(package, Loose) else path.stat().st_size,
        "unpacked_size": unpacked,
        "files": len(package.members),
    }


def _pairs(old: Package, new: Package) -> list[tuple[File | None, File | None]]:
    """Members of the same name, or else of the same name but for the version and build marks."""
    if all(isinstance(package, Loose) and len(package.members) == 1 for package in (old, new)):
        return list(zip(old.members.values(), new.members.values(), strict=True))

    def unmatched(one: Package, other: Package) -> dict[str, str]:
        names = one.members.keys() - other.members.keys()
        keys = {name: _BUILD_MARK.sub("", _VERSIONED_FOLDER.sub("", name)) for name in names}
        counts = Counter(keys.values())
        return {key: name for name, key in keys.items() if counts[key] == 1}

    gone, come = unmatched(old, new), unmatched(new, old)
    formerly = {come[key]: gone[key] for key in gone.keys() & come.keys()}
    names = sorted((old.members.keys() | new.members.keys()) - set(formerly.values()))
    return [(old.members.get(formerly.get(name, name)), new.members.get(name)) for name in names]


def _file(before: File | None, after: File | None) -> FileDiff | None:
    status: Literal["added", "removed", "changed", "renamed"] = "added" if after else "removed"
    if before and after:
        same = _same_content(before, after)
        if same and _VERSIONED_FOLDER.sub("", before.name) == _VERSIONED_FOLDER.sub("", after.name):
            return None
        status = "renamed" if same else "changed"
    member = after or before
    assert member
    return {
        "path": member.name,
        "status": status,
        "old_path": before.name if before else None,
        "old_size": before.size if before else None,
        "new_size": after.size if after else None,
    }


def _same_content(one: File, other: File) -> bool:
    if one.size != other.size:
        return False
    if isinstance(one, Member) and isinstance(other, Member):
        if one.crc != other.crc or (one.digest and one.digest == other.digest):
            return one.crc == other.crc
    with one.opened() as first, other.opened() as second:
        return first[:] == second[:]


def _by_arch(loaded: Loaded, member: File | None) -> dict[str, Binary]:
    found = loaded.binaries.get(member.name, []) if member else []
    return {binary.platform.arch: binary for binary in found}


def _delta(old: Iterable[str], new: Iterable[str]) -> Delta:
    before, after = set(old), set(new)
    return {"added": sorted(after - before), "removed": sorted(before - after)}


class _Components:
    """Without a target, TensorFlow's messages are known by the default instances in the wheels."""

    def __init__(self, binaries: Iterable[Binary]) -> None:
        names = NO_NAMES.union(*(b.exports | b.hidden | b.imports for b in binaries))
        classes = message_classes(names)
        self._messages = frozenset(c for c in classes if c.split("::")[0] in NAMESPACES)
        self._known: dict[str, str] = {}

    def delta(self, old: Names, new: Names) -> dict[str, Delta]:
        deltas: dict[str, Delta] = {}
        for name in sorted(old ^ new):
            if name not in self._known:
                self._known[name] = classify(name, self._messages).value
            delta = deltas.setdefault(self._known[name], {"added": [], "removed": []})
            delta["added" if name in new else "removed"].append(name)
        return dict(sorted(deltas.items()))


def _library(
    name: str, arch: str, before: Binary | None, after: Binary | None, components: _Components
) -> LibraryDiff:
    present = before or after
    assert present
    nothing = Binary(name, None, present.platform)
    old, new = before or nothing, after or nothing
    stayed = old.exports & new.exports
    return {
        "library": name,
        "arch": arch,
        "before": library_state(Summary.of(before)) if before else None,
        "after": library_state(Summary.of(after)) if after else None,
        "needed": _delta(old.needed, new.needed),
        "rpaths": _delta(old.rpaths, new.rpaths),
        "exports": components.delta(old.exports, new.exports),
        "imports": components.delta(
            old.imports | old.optional_imports, new.imports | new.optional_imports
        ),
        "replaceable": components.delta(old.replaceable & stayed, new.replaceable & stayed),
    }
