"""Running steps of Python in a fresh process for the price of a fork, and reading its bindings."""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from tfrepair.facts.libraries import STUB_PREFIX
from tfrepair.formats.elf.constants import IDENT
from tfrepair.formats.elf.linkage import read_library_file
from tfrepair.formats.elf.slots import slots
from tfrepair.observe import reading


@dataclass
class Trace:
    steps: dict = field(default_factory=dict)  # the error of each that ended, or ""
    bindings: dict = field(default_factory=dict)  # as `read_bindings` gives them
    exit: int = 0
    output: str = ""


def slots_under(folder):
    """The slots of each library in an unpacked wheel, by its path."""
    found = (*folder.rglob("*.so*"), *folder.rglob(f"{STUB_PREFIX}*"))
    files = {str(file): file.read_bytes() for file in found if file.is_file()}
    return {file: slots(data) for file, data in files.items() if data.startswith(IDENT)}


def original_name(symbol):
    """Without the suffix that isolation may have given it."""
    return symbol.partition(".tfr")[0]


@cache
def original_file(path):
    """The name that a library had, if a repair moved it and left a stub that leads to it."""
    path = Path(path)
    for other in sorted(path.parent.glob("*.so*")) if path.name.startswith(STUB_PREFIX) else ():
        if (linkage := read_library_file(other).linkage).is_stub and path.name in linkage.needed:
            return other.name
    return path.name


@contextmanager
def host(*python, prelude=""):
    """Yield `run(paths, steps, slots)`. Each process starts as `prelude` left that Python."""
    script = Path(__file__).with_name("forking_host.py")
    with tempfile.TemporaryDirectory(prefix="host-") as folder:
        log = Path(folder, "log")
        log.touch()
        with subprocess.Popen(
            [*python, script, reading.__file__, prelude, log],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "TF_CPP_MIN_LOG_LEVEL": "2"},
            cwd=folder,
        ) as server:
            try:
                yield lambda *request, timeout=120: _run(server, log, *request, timeout)
            finally:
                server.kill()  # a worker that was forked meanwhile keeps its input open


def _run(server, log, paths, steps, slots, timeout):
    request = {"paths": [*map(str, paths)], "steps": steps, "slots": slots, "timeout": timeout}
    server.stdin.write(json.dumps(request).encode() + b"\n")
    server.stdin.flush()
    trace = Trace()
    for line in server.stdout:
        with suppress(ValueError):  # a line that a crash cut short
            match json.loads(line):
                case ["step", label, error]:
                    trace.steps[label] = error
                case ["bindings", found]:
                    trace.bindings = found
                case ["exit", code]:
                    trace.exit, trace.output = code, log.read_text(errors="replace")[-2000:]
                    return trace
    raise AssertionError(f"the host ended: {log.read_text(errors='replace')}")
