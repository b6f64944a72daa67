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

    def claim(self, source: Path, package: Wheel | Loose) -> None:
        """Reserve the paths of a package that came of the input `source`."""
        if self._dry_run:
            return
        inputs = list(self._inputs)
        if isinstance(package, Loose):
            home, outputs = package.folder, package.outputs(self._folder)
            inputs += package.libraries.values()
        else:
            home, outputs = source.parent, [self._folder / package.path.name]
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
