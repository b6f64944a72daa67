"""The user's program, and the environment that it runs in."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tfrepair.commands.doctor.environment import Environment
from tfrepair.model.run import Run
from tfrepair.observe.program import Program
from tfrepair.observe.watch import Output, watch
from tfrepair.packages.interpreter import interpreter_in
from tfrepair.support.errors import TargetError
from tfrepair.support.patterns import regex
from tfrepair.support.progress import Progress

_PREFIX = regex(r"(.+)/lib(?:64)?/python[\d.]+t?/site-packages/")


@dataclass
class Patient:
    program: Program
    limit: float  # seconds
    output: Output | None
    progress: Progress
    _first: Run | None = None

    def first_run(self) -> Run:
        """The only one whose output is shown."""
        if not self._first:
            self.progress(f"running {self.program}")
            self._first = watch(self.program, self.limit, self.output, closely=True)
        return self._first


def admit(
    python: Path | None,
    script: Path | None,
    command: Sequence[str],
    limit: float,
    output: Output | None,
    progress: Progress,
) -> tuple[Environment, Patient | None]:
    """Without `python`, a command shows which environment is meant, if need be by running."""
    if command and not python:
        patient = Patient(Program.of(command, None), limit, output, progress)
        python = patient.program.interpreter or _python_of(patient.first_run())
        return Environment.open(python, progress), patient
    environment = Environment.open(python, progress)
    if not (script or command):
        return environment, None
    if not environment.interpreter.version:
        raise TargetError("a program needs an interpreter, and --python names only a folder")
    words = ["python", str(script.absolute())] if script else command
    program = Program.of(words, environment.interpreter.location)
    return environment, Patient(program, limit, output, progress)


def _python_of(run: Run) -> Path | None:
    """Return the interpreter of the packages that the run loaded last."""
    for image in reversed(run.images):
        for path in (*(each.path or "" for each in image.failures), *image.loaded):
            if (prefix := _PREFIX.match(path)) and (found := interpreter_in(Path(prefix[1]))):
                return found
    return None
