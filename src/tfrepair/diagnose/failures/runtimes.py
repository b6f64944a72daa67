"""Failures that only a run shows: OpenMP, forks, static TLS, foreign plugins, and NumPy's ABI."""

from __future__ import annotations

import re
from collections.abc import Iterator

from tfrepair.diagnose.failures import pins
from tfrepair.diagnose.failures.fault import (
    Fault,
    Step,
    error,
    importing,
    named,
    pip_install,
    preloading,
    setting,
)
from tfrepair.diagnose.failures.messages import Complaint
from tfrepair.diagnose.failures.scene import Scene
from tfrepair.facts import failures as facts
from tfrepair.formats.elf import constants as c
from tfrepair.loader.import_names import import_name
from tfrepair.loader.installation import Library
from tfrepair.loader.observed import PROGRAM
from tfrepair.model.linkage import EXPORT
from tfrepair.model.run import Workaround
from tfrepair.packages.installed import Installed
from tfrepair.support.words import listed

_PT_TLS = 7


def _known(scene: Scene) -> list[Library]:
    """Return what the run loaded; without one, what any package would."""
    return scene.seen.loaded if scene.seen else list(scene.loads.loaded_by)


def _for(scene: Scene, library: Library) -> str:
    owner = scene.owner(library)
    return named(library) + f" (for {owner})" * (owner is not library.package)


def two_openmp(scene: Scene, complaint: Complaint | None = None) -> Fault | None:
    """Two often work side by side. So one of them has to complain, or to be where it failed."""
    found = [x for x in _known(scene) if len(x.linkage.named(facts.OPENMP_ENTRIES, EXPORT))]
    if complaint:
        said = [pins.family(name) for name in (complaint.user, complaint.name) if name]
        found += [x for x in scene.stack[:1] if x not in found]  # it may have a hidden one
        found.sort(key=lambda x: (x not in scene.stack, pins.family(x.name) not in said))
    elif not set(found).intersection(scene.stack[:1]):
        return None
    found.sort(key=lambda library: library not in scene.stack[:1])
    if len(found) < 2:
        return None
    message = f"Two OpenMP runtimes are in one process: {listed(_for(scene, x) for x in found)}."
    tries = [setting(*variable) for variable in facts.OPENMP_VARIABLES]
    orders = [way for x in found[:2] for way in importing(scene.owner(x))]
    advice: Step = ("install", "install builds of these packages that share one OpenMP runtime")
    return Fault(
        *(scene.owner(found[0]), error("two-openmp", found[0], message), found[1], (advice,)),
        (*orders, tries[0], *map(preloading, found[:2]), *tries[1:]),
    )


def unsafe_fork(scene: Scene) -> Fault | None:
    """A fork copies only the thread that makes it, so a wait for any of the others never ends."""
    parent = scene.seen.image.parent if scene.seen else None
    if not (parent and scene.stop and scene.stack and scene.outcome == "hang"):
        return None
    library, innermost = scene.stack[0], " ".join(frame.symbol for frame in scene.stop.frames[:3])
    is_openmp = len(library.linkage.named(facts.OPENMP_ENTRIES, EXPORT))
    if library not in map(scene.at, parent.loaded):
        return None
    if not (is_openmp or re.search(facts.WAITING, innermost)):
        return None
    package = next(iter(scene.packages), PROGRAM)
    message = (
        f"A forked child of the program hangs in {named(library)}, which {package} used before the"
        " fork: it waits for threads that only the parent has."
    )
    advice: Step = ("change", 'start children with multiprocessing.get_context("spawn")')
    tries = (setting(*facts.OPENMP_VARIABLES[1]),) if is_openmp else ()
    return Fault(package, error("unsafe-fork", library, message), None, (advice,), tries)


def _thread_locals(library: Library) -> int:
    segment = library.contents.elf.segment(_PT_TLS)
    return segment.memsz if segment else 0


def static_tls(scene: Scene, library: Library | None, package: Installed) -> Fault:
    """A library that takes its thread-locals at a fixed offset gets them from one small reserve."""
    others = (x for x in _known(scene) if x is not library and x not in scene.loads.start.numbers)
    holders = [
        (size, x)
        for x in (others if scene.seen else ())
        if x.contents.dynamic.tags.get(c.DT_FLAGS, 0) & c.DF_STATIC_TLS
        if (size := _thread_locals(x))
    ]
    holders.sort(key=lambda pair: -pair[0])
    need = f"{_thread_locals(library):,} bytes of " if library else ""
    whose = named(library) if library else "A library"
    whose += f", which {package} loads," * (not library or library.package is not package)
    message = f"{whose} needs {need}static TLS, and too little of it is left"
    if holders:
        message += f" by {listed((f'{named(x)} ({size:,} bytes)' for size, x in holders), 3)}"
    advice: Step = ("rebuild", "its maintainers can build it without -ftls-model=initial-exec")
    tries = (*importing(package, library), *map(preloading, [library] if library else []))
    return Fault(
        *(package, error("static-tls", library, f"{message}."), None, (advice,)),
        (*tries, setting("GLIBC_TUNABLES", facts.MORE_STATIC_TLS)),
    )


def _foreign_plugins(scene: Scene) -> Iterator[tuple[Library, Library, Library]]:
    """Yield each host, a plugin that it opened, and the other copy of the host that this links."""
    assert scene.seen
    image = scene.seen.image
    opened = [(each.opener, each.path) for each in image.openings]
    for paths in reversed([*opened, *((each.opener, each.path) for each in image.failures)]):
        host, plugin = map(scene.at, paths)
        if host and plugin and host not in scene.loads.start.numbers:
            alone = scene.loads.installation.bind([scene.seen.process.load_of[plugin]])
            for copy in alone.search_list(plugin)[1:] if plugin in alone.numbers else ():
                if copy is not host and pins.family(copy.name) == pins.family(host.name):
                    yield host, plugin, copy


def foreign_plugin(scene: Scene, complaint: Complaint | None = None) -> Fault | None:
    found = list(_foreign_plugins(scene)) if scene.seen else []
    found = [each for each in found if complaint or set(each) & set(scene.stack)]
    if complaint and not found:  # Qt reads a plugin's version, and may refuse it without loading it
        cores = [x for x in _known(scene) if re.match(facts.QT_CORE, x.name)]
        cores.sort(key=lambda library: library not in scene.stack)
        folder = complaint.provider.rpartition("-packages/")[2]
        own = (x for libraries in scene.loads.installation.of.values() for x in libraries)
        plugins = [x for x in own if folder and x.member.startswith(folder)]
        for plugin in sorted(plugins, key=lambda x: complaint.name not in x.file_name)[:1]:
            found = [(x, plugin, plugin) for x in cores if x.package is not plugin.package]
        if not complaint.name and len(cores) > 1:
            found = [(cores[0], cores[1], cores[1])]
    if not found:
        return None
    host, plugin, copy = found[0]
    package, other = scene.owner(host), scene.owner(plugin)
    built_for = named(copy) if copy is not plugin else f"the copy in {other}"
    message = f"{_for(scene, host)} is given {named(plugin)}, which was built for {built_for}."
    unset = "; ".join(f"os.environ.pop({name!r}, None)" for name in facts.QT_VARIABLES)
    name = import_name(other) if other.is_package else None
    text = f"remove {' and '.join(facts.QT_VARIABLES)} from os.environ after importing {name}"
    tries = [Workaround("variable", text, prelude=f"import os, {name}; {unset}")] * bool(name)
    advice: Step = ("install", f"install a build of {other.name} that has no copy of its own")
    return Fault(package, error("foreign-plugin", host, message), plugin, (advice,), (*tries,))


def _is_for_numpy_1(library: Library) -> bool:
    has = library.contents.has_text
    uses_api = has(facts.NUMPY_API) and any(map(has, facts.NUMPY_1_MODULES))
    return uses_api and not any(map(has, facts.NUMPY_2_MODULES))


def other_numpy(scene: Scene, complaint: Complaint | None = None) -> Fault | None:
    """Without a complaint, a module that predates NumPy 2 has to be where it crashed."""
    installation = scene.loads.installation
    numpy = next((package for package in installation.packages if package.key == facts.NUMPY), None)
    if not numpy or not (complaint or numpy in {x.package for x in _known(scene)}):
        return None
    is_new = not numpy.version.startswith(("0.", "1."))
    suspects = [x for x in scene.stack if x.package is not numpy]
    packages = [package for package in scene.packages if package is not numpy]
    if complaint:
        # The module that was being initialised is the last one that the innermost package loaded.
        modules = [x for x in reversed(_known(scene)) if x.is_module and x.package is not numpy]
        suspects = [x for package in packages for x in modules if x.package is package]
        suspects += modules[:1] * bool(scene.seen)
    old = next((x for x in suspects if is_new and _is_for_numpy_1(x)), None)
    if not (old or complaint):
        return None
    library = old or next(iter(suspects), None)
    package = scene.owner(library) if library else next(iter(packages), PROGRAM)
    release = "NumPy 1" if old else "another NumPy" if is_new else "a newer NumPy"
    message = f"{named(library) if library else package} was built for {release}, not for {numpy}."
    guess = "numpy<2" if old else None if is_new else f"numpy>{numpy.version}"
    advice = pins.pin(installation, package, numpy, guess) or (
        ("pin", f"rebuild it, or {pip_install(guess or 'numpy<2')}"),
    )
    return Fault(package, error("numpy-abi", library, message), None, advice)
