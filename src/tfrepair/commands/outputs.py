"""Keeping what `fix` writes from replacing an input, or another input's output."""

from collections.abc import Sequence
from pathlib import Path

from tfrepair.packages.loose import Loose
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.support.errors import OutputError
from tfrepair.support.folders import is_same


class Outputs:
    def __init__(self, folder: Path, inputs: Sequence[Path], dry_run: bool) -> None:
        self._folder, self._inputs, self._dry_run = folder, inputs, dry_run
        self._owners: dict[Path, Path] = {}

    def claim(self, given: Path | Loose, wheel: Wheel) -> None:
        """Reserve the paths that `wheel`, which came of `given`, is to be written to."""
        if self._dry_run:
            return
        inputs = list(self._inputs)
        if isinstance(given, Loose):
            source, home, outputs = given.path, given.folder, given.outputs(self._folder)
            inputs += given.libraries.values()
        else:
            source, home, outputs = given, given.parent, [self._folder / wheel.path.name]
        # One input's folder may hold another's outputs before its own libraries are listed.
        folders = [home, *(path for path in inputs if path.is_dir())]
        existing = [output for output in outputs if output.exists()]
        if any(is_same(self._folder, folder) for folder in folders) or any(
            is_same(output, path) for output in existing for path in inputs
        ):
            raise OutputError(
                f"the output would replace or sit beside an input in {self._folder}:"
                " choose another --wheel-dir"
            )
        for output in outputs:
            if (first := self._owners.setdefault(output, source)) != source:
                raise OutputError(
                    f"its output would replace that of {first}: both are named {output.name}"
                )
