"""Native failures that a package reports in its own words, and not in the loader's."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tfrepair.diagnose.failures import pins
from tfrepair.diagnose.failures.fault import Fault, Step, error, named
from tfrepair.diagnose.failures.messages import Complaint
from tfrepair.diagnose.failures.places import Discreetly, quoted
from tfrepair.diagnose.failures.scene import Scene
from tfrepair.loader.installation import Library
from tfrepair.packages.installed import Installed
from tfrepair.support.patterns import regex
from tfrepair.support.words import listed

_NO_MODULE = regex(r"No module named '([\w.]+)'|cannot import name '(\w+)' from [^']*'([\w.]+)'")
_TAG = regex(r"\.(cpython-\d+\w*[\w-]*|cp\d+[\w-]*|pypy[\w-]+)\.(?:so|pyd)$")
_MISMATCH = regex(
    r"(?i)mismatch|incompatib|not compatible|(?:another|different|wrong|same) (?:\w+ )?version"
    r"|(?:built|compiled|linked) (?:for|with|against)"
    r"|(?:needs|requires) \w+ (?:version )?[<>=]* ?\d"
)
_UNFOUND = regex(
    r"(?i)(?:unable to|failed to|could not|couldn't|cannot|can't) (?:find|locate|load)|not found"
)
_LIBRARY = regex(
    r"(?i)\b(lib(?!rar)[\w+-]+)|library (?:called )?['\"]([\w+.-]+)"
    r"|\b(?!shared|the\b|dynamic|native|find|load|locate|any\b|a\b)([\w+-]+) (?:\w+ )?library"
)


def for_another_python(scene: Scene) -> Fault | None:
    """Python takes an extension module with another tag for no module at all."""
    for match in _NO_MODULE.finditer(scene.raised.text if scene.raised else ""):
        stem = (match[1] or f"{match[3]}.{match[2]}").replace(".", "/")
        for package in scene.loads.installation.packages:
            if stem.partition("/")[0] in package.tops:
                files = [m for m in package.files() if m.startswith(f"{stem}.") and package.has(m)]
                loadable = {library.member for library in scene.loads.installation.of[package]}
                tags = [tag[1] for m in files if (tag := _TAG.search(m))]
                if tags and loadable.isdisjoint(files):
                    message = (
                        f"{package} has {stem} only for {listed(tags)}, and not for this Python."
                    )
                    advice = pins.pin(scene.loads.installation, package, package)
                    return Fault(package, error("bad-library", None, message), None, advice)
    return None


def unusable_module(scene: Scene, complaint: Complaint) -> Fault | None:
    """The loader was content with it, and Python or the module's own start is not."""
    if not (package := next(iter(scene.packages), None)):
        return None
    opened = (scene.at(each.path) for each in scene.seen.image.openings[::-1]) if scene.seen else ()
    module = next((x for x in opened if x and x.package is package), None)
    message = f"{module or package} loads, but cannot be imported: {complaint.name}."
    advice: Step = ("pin", f"install another release of {package.name}, or build it from source")
    return Fault(package, error("bad-library", module, message), None, (advice,))


def _holders(scene: Scene, text: str) -> list[Library]:
    """Return a library of each package that is named so, or has this text among its constants."""
    known = scene.seen.loaded if scene.seen else list(scene.loads.loaded_by)
    found: dict[Installed, Library] = {}
    for library in sorted(known, key=lambda x: x not in scene.stack):
        if library.package.is_package and library.package not in found:
            if pins.family(library.name) == text or library.contents.has_text(text.encode()):
                found[library.package] = library
    return list(found.values())


def _mentioned(scene: Scene, text: str) -> Iterator[Installed]:
    words = set(re.findall(r"[\w-]+", text.lower()))
    for package in scene.loads.installation.packages:
        if package.libraries and not words.isdisjoint({package.key, *map(str.lower, package.tops)}):
            yield package


def refused_release(scene: Scene, discreetly: Discreetly) -> Fault | None:
    """A native package checks a version, and names the package or the library that is not right."""
    if not (scene.raised and scene.packages and _MISMATCH.search(said := scene.raised.message)):
        return None
    package = scene.packages[0]
    others = [other for other in _mentioned(scene, said) if other is not package]
    names = re.findall(r"\blib(?!rar)\w+", said)
    copies = ((name, _holders(scene, name)) for name in names)
    name, holders = next(((n, own) for n, own in copies if len(own) > 1), ("", []))
    others += (library.package for library in holders if library.package is not package)
    if not others:
        return None
    message = f"{package} does not accept {others[0]}"
    if holders:
        message += f": {listed(map(named, holders))} each have a {name} of their own"
    message += f". It says: {quoted(said, discreetly)}"
    advice = pins.pin(scene.loads.installation, package, others[0])
    other = next((library for library in holders if library.package is others[0]), None)
    return Fault(package, error("release-mismatch", None, message), other, advice)


def unfound_library(scene: Scene, discreetly: Discreetly) -> Fault | None:
    """`ctypes.util.find_library` asks ldconfig, so the loader never learns of the search."""
    if not (scene.raised and scene.line_packages and _UNFOUND.search(said := scene.raised.message)):
        return None
    package, match = scene.line_packages[0], _LIBRARY.search(said)
    source = package.source(scene.member_of(scene.lines[0].file, package))
    if not (match and re.search(rb"ctypes|cffi|ffi\.dlopen|find_library", source)):
        return None
    name = next(filter(None, match.groups()))
    message = f"{package} does not find the library {name}. It says: {quoted(said, discreetly)}"
    advice: Step = ("install", f"install the package of your system that has {name}")
    return Fault(package, error("missing-library", None, message), None, (advice,))


def registered_twice(scene: Scene, complaint: Complaint, known: list[Fault]) -> Fault | None:
    """Where the two share the registry only through a collision, that is the cause."""
    holders = _holders(scene, complaint.name)
    packages = {library.package for library in holders}
    for fault in known:
        if fault.collision and packages.issuperset(side.package for side in fault.collision.sides):
            return fault.showing(f"both register {complaint.name}")
    if len(holders) < 2:
        return None
    message = f"{listed(map(named, holders))} each register {complaint.name} in one registry."
    advice: Step = ("rebuild", "only their maintainers can fix it; use them in separate processes")
    finding = error("registered-twice", holders[0], message)
    return Fault(holders[0].package, finding, holders[1], (advice,))
