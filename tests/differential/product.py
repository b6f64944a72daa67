"""Running the tfrepair under test, through its public API alone."""

import importlib
import pkgutil
import traceback
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tests.support.command import findings
from tests.support.wheels import make_wheel, unpack


@dataclass(frozen=True)
class Answer:
    status: str  # the report's, or "traceback"
    library: Path | None = None
    reason: str = ""  # why there is no library
    assurance: str = ""


@cache
def _tfrepair():
    """The package with all its modules, which each worker that it forks would import again."""
    package = importlib.import_module("tfrepair")
    for module in pkgutil.walk_packages(package.__path__, "tfrepair."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    return package


def fix(subjects, folder, say):
    """An answer for each subject. Those of one target and no debug file share a call."""
    calls = {}
    for number, subject in enumerate(subjects):
        files = {subject.member: subject.library}
        wheel = make_wheel(folder / "dist", files, f"op{number}", f"py3-none-{subject.platform}")
        calls.setdefault((subject.site, subject.debug_files), {})[wheel] = subject
    answers = {}
    for (site, debug_files), wheels in calls.items():
        options = [word for file in debug_files for word in ("--debug-file", file)]
        say("tfrepair", "fix", *wheels, "--tensorflow", site, "--no-search", *options)
        answers |= _call(wheels, site, debug_files, folder)
    return [answers[subject] for subject in subjects]


def _call(wheels, site, debug_files, folder):
    settings = {"tensorflow": str(site), "debug_files": [*map(str, debug_files)], "search": False}
    fix_wheels = _tfrepair().fix
    try:
        report = fix_wheels(list(wheels), wheel_dir=str(folder / "wheelhouse"), jobs=1, **settings)
    except Exception as error:
        if len(wheels) == 1:
            reason = f"{error!r}\n{traceback.format_exc()}"
            return dict.fromkeys(wheels.values(), Answer("traceback", reason=reason))
        alone = [_call({w: subject}, site, debug_files, folder) for w, subject in wheels.items()]
        return {subject: answer for found in alone for subject, answer in found.items()}
    return {
        subject: _answer(result, subject, folder)
        for subject, result in zip(wheels.values(), report["wheels"], strict=True)
    }


def _answer(result, subject, folder):
    if result["output"]:
        output = Path(result["output"])
        library = unpack(output, folder / "repaired" / output.name.split("-")[0]) / subject.member
        levels = sorted({change.get("assurance") or "" for change in result["changes"]})
        return Answer(result["status"], library, assurance=" ".join(levels).strip())
    errors = [f for f in findings(result, "remaining") if f["severity"] == "error"]
    errors.sort(key=lambda finding: finding["code"] != "repair-refused")
    reasons = ["\n".join([finding["message"], *finding["evidence"]]) for finding in errors]
    return Answer(result["status"], reason=result["error"] or "\n".join(reasons))
