"""Running pip, and learning from its log what it does not print: how each index answered."""

import re
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from tfrepair.support.errors import ToolError
from tfrepair.support.folders import scratch_folder
from tfrepair.support.patterns import regex
from tfrepair.support.programs import run_program

# pip passes over an index that fails as it does over one without the project. It masks passwords.
_SKIPPED = regex(r"Could not fetch URL (\S+): (.*) - skipping$", re.MULTILINE)
_STATUS = regex(r"^(\d{3}) (?:Client|Server) Error|too many (\d{3}) error responses")
_LOGIN = regex(r"^User for (\S+): ", re.MULTILINE)  # its question after a 401
_YANKED = regex(r"yanked for reason: .*?: \S*/([^/\s#?]+\.whl)")
_ABSENT = regex(r"^ERROR: No matching distribution.*", re.MULTILINE)
_NOT_THERE = ("404", "410")


class PipRun(subprocess.CompletedProcess[str]):
    """If an index may be why it failed, the last line of `stderr` says so."""

    def __init__(self, done: subprocess.CompletedProcess[str], log: str) -> None:
        super().__init__(done.args, done.returncode, done.stdout, done.stderr)
        replies = {url: _reply(cause) for url, cause in _SKIPPED.findall(log)}
        self.refusals = [f"{url} {how}" for url, how in replies.items() if how]
        # An index on a storage bucket says 403 of any project that it lacks. Beside one that
        # answers, that is no sign of trouble.
        is_answered = "Fetched page " in log or not all(replies.values())
        self.failures = [r for r in self.refusals if not (is_answered and r.endswith("HTTP 403"))]
        self.yanked: list[str] = _YANKED.findall(log)  # the names of wheels that it passed over
        absent = _ABSENT.search(done.stderr)
        self.found_nothing = bool(absent)
        if done.returncode and (login := _LOGIN.search(done.stdout)):
            self.stderr += f"\nERROR: {login[1]} answered HTTP 401, and pip has no login for it\n"
        elif absent and self.refusals:
            self.stderr += f"\n{absent[0]}, but {self.refusals[0]}\n"


def _reply(cause: str) -> str | None:
    """Return how an index failed; None if it only lacks the project."""
    if not (found := _STATUS.search(cause)):
        return None if "[Errno 2]" in cause else f"cannot be reached: {cause}"
    status = found[1] or found[2]
    return None if status in _NOT_THERE else f"answered HTTP {status}"


def runner() -> Path:
    """Return the script that `pip --python` runs. `-m pip` would import from the work folder."""
    if not ((spec := find_spec("pip")) and spec.origin):
        raise ToolError("pip is needed for this and is not installed")
    return Path(spec.origin).with_name("__pip-runner__.py")


def pip(
    *arguments: str | Path,
    program: Sequence[str | Path] = (),
    variables: Mapping[str, str] | None = None,
    watch: Callable[[str], None] | None = None,
) -> PipRun:
    """The user's index settings apply, but not those of what pip prints or where it works."""
    program = program or (sys.executable, runner())
    own = {f"PIP_{name}": "0" for name in ("QUIET", "VERBOSE", "USER", "REQUIRE_VIRTUALENV")}
    with scratch_folder() as folder:
        (log := Path(folder, "log")).touch()
        options = ("--disable-pip-version-check", "--no-color", "--log", log)
        variables = {**own, **(variables or {})}
        done = run_program(*program, *options, *arguments, variables=variables, watch=watch)
        return PipRun(done, log.read_text("utf-8", "replace"))
