"""Running the tfrepair under test, through its public API alone."""

import importlib.util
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
    reason: str = ""  # why there is no library, or why it was not shrunk
    assurance: str = ""
    advice: str = ""  # of a refusal


@cache
def tfrepair():
    """The package with all its modules, which each worker that it forks would import again."""
    package = importlib.import_module("tfrepair")
    for module in pkgutil.walk_packages(package.__path__, "tfrepair."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    return package


def can_shrink():
    """`--src` may name a release that has no such option."""
    return importlib.util.find_spec("tfrepair.formats.removal") is not None


def fix(subjects, folder, say, **settings):
    """An answer for each subject. Those of one target and no debug file share a call."""
    calls = {}
    for number, subject in enumerate(subjects):
        files = {subject.member: subject.library}
        wheel = make_wheel(folder / "dist", files, f"op{number}", f"py3-none-{subject.platform}")
        calls.setdefault((subject.site, subject.debug_files), {})[wheel] = subject
    answers = {}
    for (site, debug_files), wheels in calls.items():
        options = [word for file in debug_files for word in ("--debug-file", file)]
        options += [f"--{name}" for name in settings]
        say("tfrepair", "fix", *wheels, "--tensorflow", site, "--no-search", *options)
        given = {"tensorflow": str(site), "debug_files": [*map(str, debug_files)], **settings}
        answers |= _call(wheels, given, folder)
    return [answers[subject] for subject in subjects]


def _call(wheels, settings, folder):
    fix_wheels = tfrepair().fix
    try:
        report = fix_wheels(
            list(wheels), wheel_dir=str(folder / "wheelhouse"), jobs=1, search=False, **settings
        )
    except Exception as error:
        if len(wheels) == 1:
            reason = f"{error!r}\n{traceback.format_exc()}"
            return dict.fromkeys(wheels.values(), Answer("traceback", reason=reason))
        alone = [_call({w: subject}, settings, folder) for w, subject in wheels.items()]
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
        notes = [note for change in result["changes"] for note in change["notes"]]
        unshrunk = next((note for note in notes if note.startswith("not shrunk")), "")
        return Answer(result["status"], library, unshrunk, " ".join(levels).strip())
    errors = [f for f in findings(result, "remaining") if f["severity"] == "error"]
    errors.sort(key=lambda finding: finding["code"] != "repair-refused")
    reasons = ["\n".join([finding["message"], *finding["evidence"]]) for finding in errors]
    advice = " ".join(f["at_source"] or "" for f in errors if f["code"] == "repair-refused")
    return Answer(result["status"], reason=result["error"] or "\n".join(reasons), advice=advice)
