"""A watched run, as the document tells it."""

from collections.abc import Iterator

from tfrepair.commands.doctor.inquest import Inquest
from tfrepair.diagnose.failures.scene import Scene
from tfrepair.loader.installation import PYTHON, SYSTEM, Library
from tfrepair.loader.process import Load
from tfrepair.model.run import Image, Run
from tfrepair.observe.program import Program
from tfrepair.report.types import (
    CrossingReport,
    LoadReport,
    ProcessReport,
    SymbolPlace,
    WatchReport,
)

_MOST_PROCESSES = 20
_MOST_SYMBOLS = 200
_OUTPUT_LINES = 30
_LONGEST_LINE = 500


def run_report(inquest: Inquest) -> WatchReport:
    scene, run = inquest.scene, inquest.scene.run
    assert run
    frames = scene.stop.frames if scene.stop and not run.passed else ()
    first = [scene.seen.image] if scene.seen else []
    others = (
        image
        for image in run.images
        if image is not first[0] and image.openings != (image.parent and image.parent.openings)
        if any((x := scene.at(path)) and x.package.is_package for path in image.loaded)
    )
    return {
        "program": str(inquest.program),
        "outcome": run.outcome,
        "ending": run.ending,
        "status": run.status,
        "output": last_output(run, inquest.program),
        "python": [
            {"file": file, "line": line, "function": function}
            for file, line, function in (() if run.passed else scene.lines)
        ],
        "frames": [{**_place(scene, path), "symbol": name.strip("?")} for path, name in frames],
        "processes": [_process(scene, image) for image in [*first, *others][:_MOST_PROCESSES]],
    }


def last_output(run: Run, program: Program) -> str:
    """Nothing, if it passed."""
    text = "" if run.passed else program.discreetly(run.output)
    lines = [line[:_LONGEST_LINE] for line in text.splitlines() if line.strip()]
    return "\n".join(lines[-_OUTPUT_LINES:])


def _place(scene: Scene, path: str) -> SymbolPlace:
    library = scene.at(path)
    if library and not library.package.is_package:
        is_python = library.name.startswith("libpython")
        owner = PYTHON if is_python else scene.shadowed.owner(library) or library.package
        return {"package": str(owner), "library": path}
    return _named(library) if library else {"package": str(SYSTEM), "library": path}


def _named(library: Library) -> SymbolPlace:
    return {"package": str(library.package), "library": library.member}


def _process(scene: Scene, image: Image) -> ProcessReport:
    return {
        "program": image.program.partition(" ")[0].rpartition("/")[2],
        "loads": list(_loads(scene, image)),
        "failed_loads": [
            {"name": each.name, "by": _place(scene, each.opener), "message": each.message}
            for each in dict.fromkeys(each._replace(after=0) for each in image.failures)
        ],
        "crossings": list(_crossings(scene, image)),
    }


def _loads(scene: Scene, image: Image) -> Iterator[LoadReport]:
    openings = {each.path: each for each in sorted(image.openings, key=lambda o: o.is_global)}
    first, has_started = next(iter(image.openings), None), False
    for path, user in image.loaded.items():
        has_started |= bool(first and first.path == path)
        opening = openings.get(path)
        load: LoadReport = {
            **_place(scene, path),
            "how": "dependency" if has_started else "start",
            "lazy": bool(opening and opening.is_lazy),
            "by": _place(scene, user) if has_started else None,
        }
        if opening:
            load["how"] = "global" if opening.is_global else "local"
        yield load


def _crossings(scene: Scene, image: Image) -> Iterator[CrossingReport]:
    bind = scene.loads.installation.bind
    for (user_path, provider_path), names in image.bindings.items():
        user, provider = scene.at(user_path), scene.at(provider_path)
        if user and provider and provider.package.is_package:
            if user.package is not provider.package and user not in scene.loads.start.numbers:
                distinct = sorted(set(names))
                yield {
                    "user": _named(user),
                    "provider": _named(provider),
                    "linked": provider in bind([Load(user)]).numbers,
                    "count": len(distinct),
                    "symbols": distinct[:_MOST_SYMBOLS],
                }
