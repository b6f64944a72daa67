"""A scratch view of an environment, in which edited files can be tried without touching it.

The view repeats the machine's paths below a folder of its own. Nearly all of it is symbolic links,
so a library's `$ORIGIN` stays inside it. Python files of native packages are copies, because they
often find their libraries from their own real path.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from tfrepair.loader.installation import Installation
from tfrepair.model.run import Run
from tfrepair.observe.program import Program

_HEAD = 1024


class View:
    def __init__(self, installation: Installation, root: Path) -> None:
        assert installation.interpreter
        self._root, self._folders = root.resolve(), set[Path]()
        self._given = self._python = installation.interpreter.location
        is_virtual = any((top / "pyvenv.cfg").is_file() for top in self._given.parents[:2])
        if installation.python and not is_virtual:  # it finds its library from its own real path
            self._python = Path(installation.python.path)
            shutil.copy2(self._python, self._vacated(self._python))
        self._repoint_scripts()
        for package in (package for package in installation.packages if package.libraries):
            for member in package.files():
                path = Path(package.place_of(member))
                if member.endswith(".py") and not member.startswith(".."):
                    with suppress(FileNotFoundError):
                        shutil.copy2(path, self._vacated(path))
                elif member in package.elf_files:
                    self._open(path.parent)

    def of(self, path: Path | str) -> Path:
        return self._root / Path(os.path.abspath(path)).relative_to("/")  # noqa: PTH100

    def outside(self, run: Run) -> Run:
        """Return a run in the view as if it had been made in the environment."""

        def real(path: str) -> str:
            inner = path.removeprefix(str(self._root))
            return path if inner == path else os.path.realpath(inner)

        return run.with_paths(cache(real))

    def _open(self, folder: Path) -> None:
        """Make it a real folder of the view, so that nothing written there reaches the original."""
        if folder in self._folders:
            return
        if folder != folder.parent:
            self._open(folder.parent)
            self.of(folder).unlink(missing_ok=True)
        (own := self.of(folder)).mkdir()
        self._folders.add(folder)
        with suppress(FileNotFoundError, PermissionError), os.scandir(folder) as entries:
            for entry in entries:
                # A link to a neighbour, such as lib64, has to stay in the view.
                target = os.readlink(entry) if entry.is_symlink() else "/"  # noqa: PTH115
                (own / entry.name).symlink_to(entry.path if "/" in target else target)

    def _vacated(self, path: Path) -> Path:
        self._open(path.parent)
        (own := self.of(path)).unlink(missing_ok=True)
        return own

    def _repoint_scripts(self) -> None:
        """An installed script names its interpreter by an absolute path."""
        self._open(folder := self._python.parent)
        new = os.fsencode(self.of(folder) / "python")
        spellings = {os.fsencode(each / "python") for each in (folder, folder.resolve())}
        for script in filter(Path.is_file, folder.iterdir()):
            with suppress(PermissionError), script.open("rb") as file:
                head = file.read(_HEAD)
                old = max((each for each in spellings if each in head), key=len, default=None)
                if head.startswith(b"#!") and old:
                    (own := self._vacated(script)).write_bytes(
                        head.replace(old, new, 1) + file.read()
                    )
                    shutil.copymode(script, own)

    def program(self, program: Program) -> Program:
        """Return the same program, started in the view."""
        file, first = program.file, program.command[0]
        if file == self._given:
            first = str(self.of(self._python))
        elif file and file.parent.resolve() == self._python.parent.resolve():
            first = str(self.of(self._python.parent / file.name))
        variables = {"PATH": program.before("PATH", str(self.of(self._python.parent)))}
        user = program.variables.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")  # noqa: PTH111
        for name, value in {**program.variables, "PYTHONUSERBASE": user}.items():
            if name in ("PYTHONPATH", "LD_LIBRARY_PATH", "PYTHONUSERBASE", "VIRTUAL_ENV"):
                variables[name] = os.pathsep.join(map(self._inside, value.split(os.pathsep)))
        return replace(program, command=(first, *program.command[1:])).having(variables)

    def _inside(self, entry: str) -> str:
        return str(self.of(entry)) if entry and Path(entry).absolute() in self._folders else entry

    @contextmanager
    def having(self, files: Mapping[Path, Path | None]) -> Iterator[None]:
        """Give these paths other contents for a while. None takes a file away."""
        with ExitStack() as stack:
            for path, content in files.items():
                self._open(path.parent)
                own = self.of(path)
                if os.path.lexists(own):
                    aside = own.rename(own.with_name(f".{own.name}.aside"))
                    stack.callback(aside.rename, own)
                if content:
                    shutil.copyfile(content, own)
                    own.chmod(0o755)
                    stack.callback(own.unlink)
            yield
