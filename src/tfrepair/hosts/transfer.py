"""Running `pip download`, and passing on how large each file is and how much of it has come."""

from collections.abc import Sequence

from tfrepair.support.patterns import regex
from tfrepair.support.pip import PipRun, pip
from tfrepair.support.progress import Progress, Step

_FILE = regex(r"\s*Downloading (?:\S*/)?([^/\s-]+)-([^-\s]+)-\S+\.whl \((.+)\)$")
_DONE = regex(r"Progress (\d+) of ([1-9]\d*)$")
_MEGABYTE = 10**6


def download_with_progress(arguments: Sequence[str], progress: Progress) -> PipRun:
    return pip("download", "--progress-bar=raw", *arguments, watch=Transfer(progress).read)


class Transfer:
    """Turns the lines that pip prints into messages."""

    def __init__(self, progress: Progress) -> None:
        self._progress, self._release, self._shown = progress, "", 0

    def read(self, line: str) -> None:
        if file := _FILE.match(line):
            self._release, self._shown = f"{file[1]} {file[2]}".replace("%2B", "+"), 0
            self._progress(f"downloading {self._release}: {file[3]}")
        elif (amounts := _DONE.match(line)) and self._release:
            done, total = (round(int(amount) / _MEGABYTE) for amount in amounts.groups())
            if done > self._shown:
                self._shown = done
                self._progress(Step(f"{self._release}: {done} of {total} MB", done, total))
