"""What a build of any format offers to the comparison."""

import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tests.differential.workshop import MESSAGES, RUNTIME

# Compiling costs more than linking, so consecutive seeds link one compiled op in several ways.
LINKS_PER_OP = 5
COPIES = {"both": (*RUNTIME, *MESSAGES), "messages": MESSAGES, "runtime": RUNTIME}
_PATIENCE = 20  # seconds; a run takes a tenth of one


class Behaviour(NamedTuple):
    lines: tuple
    ending: str  # empty if it exited with 0


@dataclass(frozen=True)
class Subject:
    """A library with a copy in it, and what `fix` is given beside it."""

    library: Path
    member: str
    platform: str
    site: Path
    debug_files: tuple = ()


def pick(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


def some(random, chances):
    return tuple(item for item, chance in chances.items() if random.random() < chance)


def interleave(random, own, copy):
    """A link order. The op's own files keep theirs, so its initialisers run as in the oracle."""
    copy = random.sample(copy, len(copy))
    place = pick(random, {"last": 4, "first": 2, "mixed": 4})
    if place != "mixed":
        return (*own, *copy) if place == "last" else (*copy, *own)
    order = list(own)
    for item in copy:
        order.insert(random.randint(0, len(order)), item)
    return tuple(order)


def observe(command):
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        return Behaviour((), "hang")
    ending = f"exit {done.returncode} {done.stderr.strip()[-200:]}" if done.returncode else ""
    return Behaviour(tuple(done.stdout.splitlines()), ending)
