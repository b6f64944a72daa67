"""What a build of any format offers to the comparison."""

from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import NamedTuple

from tests.differential import ops
from tests.differential.workshop import miniature

# Compiling costs more than linking, so consecutive seeds link one compiled op in several ways.
LINKS_PER_OP = 5
RUNTIME, MESSAGES = ("runtime.cc", "arena.cc"), ("messages.cc",)
COPIES = {"both": (*RUNTIME, *MESSAGES), "messages": MESSAGES, "runtime": RUNTIME}
_UNITY = "unity_0_cxx.cxx"
LEVELS = {"-O0": 15, "-O1": 10, "-O2": 45, "-O3": 18, "-Os": 12}


class Behaviour(NamedTuple):
    lines: tuple
    ending: str  # empty if it exited with 0

    @classmethod
    def of(cls, process):
        ending = f"exit {process.returncode} {process.stderr.strip()[-200:]}"
        return cls(tuple(process.stdout.splitlines()), ending if process.returncode else "")


@dataclass(frozen=True)
class Subject:
    """A library with a copy in it, and what `fix` is given beside it."""

    library: Path
    member: str
    platform: str
    site: Path
    debug_files: tuple = ()


class Build:
    """One seed of one format. Making it only draws the options; the methods run the tools."""

    format: str
    arches: tuple
    share: float  # how many of this format a run has, for each of --builds

    arch: str
    traits: tuple  # its options, as words
    groups: tuple  # the rows of the summary that it counts towards

    def __init__(self, seed, workshop, idioms=None):
        self.seed, self.workshop = seed, workshop
        random = Random(f"{self.format} op {seed // LINKS_PER_OP}")
        self.copy = COPIES[self.draw_compiling(random)]
        self.op = ops.generate(random, self.format, idioms)
        random = Random(f"{self.format} link {seed}")
        self.draw_linking(random)
        own = [("own", name) for name in self.op.files]
        self.order = interleave(random, own, [("copy", name) for name in self.copy])

    def draw_compiling(self, random):
        """Choose the compiler's options, and return the key of the copy to embed."""
        raise NotImplementedError

    def draw_linking(self, random):
        raise NotImplementedError

    def subject(self):
        """The `Subject` to repair."""
        raise NotImplementedError

    def oracle(self):
        """The library of the op's own source alone, linked against the framework."""
        raise NotImplementedError

    def control(self):
        """The oracle as this build's linker links it. If that differs, the linker is at fault."""
        return self.oracle()

    def run(self, library):
        """The library's `Behaviour` in each loading mode."""
        raise NotImplementedError

    def own_objects(self, compiler, name="own"):
        return self._compile(name, compiler, self.op.files, self.op.files)

    def objects(self, compiler, unity=False):
        """The op's and the copy's object files in link order, each with "own" or "copy".

        In a `unity` build, the op's last file holds the messages too.
        """
        sources = [miniature() / name for name in self.copy]
        made = {"own": self.own_objects(compiler), "copy": self._compile("copy", compiler, sources)}
        order = self.order
        if unity:
            *_, last = self.op.files
            text = f'#include "{MESSAGES[0]}"\n{self.op.files[last]}'
            (joined,) = self._compile("unity", compiler, [_UNITY], {_UNITY: text}).values()
            made["own"][last] = joined
            order = [item for item in order if item != ("copy", MESSAGES[0])]
        return {made[whose][name]: whose for whose, name in order}

    def _compile(self, name, compiler, sources, files=None):
        command = [*compiler, "-std=c++17", "-w", f"-I{miniature()}", "-c", *sources]
        folder = self.workshop.make(name, command, files=files)
        return {Path(file).name: folder / f"{Path(file).stem}.o" for file in sources}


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
