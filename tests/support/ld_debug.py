"""What glibc's loader really did, read from LD_DEBUG, and how the model differs from that."""

import os
import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field

from tfrepair.commands.common.workers import Workers
from tfrepair.commands.doctor.environment import Environment
from tfrepair.loader.process import Load
from tfrepair.model.linkage import LOOKED_UP
from tfrepair.support.progress import quiet

_BINDING = re.compile(r"binding file (.+) \[0\] to (.+) \[0\]: \w+ symbol `(.*)'")
_FILE = re.compile(r"file=(.+) \[0\];  (\w+ by|dynamically \w+ by|\w+ link map) ?(.*?)( \[0\])?$")


def installation_of(env):
    with Workers(1) as workers:
        return Environment.open(env, quiet).read(workers)


@dataclass
class Comparison:
    """The model is told which files were opened and with which flag, and nothing else."""

    installation: object
    exit: int = 0
    bindings: int = 0  # that were compared
    dependencies: int = 0
    differences: list = field(default_factory=list)
    made_global: set = field(default_factory=set)

    def __post_init__(self):
        self._loads, self._links, self._bound = [], [], defaultdict(set)
        self._asked = self._tried = self._relocating = None
        self._files = {}  # by the name that the loader was given

    def _library(self, path):
        return self.installation.at(os.path.normpath(path)) if path.startswith("/") else None

    def take(self, line):
        if line.startswith("binding file "):
            match = _BINDING.match(line)
            if match and match[1] == self._relocating:  # any other is a call of dlsym
                self._bound[match[1]].add((match[3], match[2]))
        elif line.startswith("relocation processing: "):
            self._relocating = line.partition(": ")[2].removesuffix(" (lazy)")
        elif line.startswith(("calling init", "opening file")):
            self._relocating = None
        elif line.endswith("(fatal)"):  # its relocation stopped half way
            self._bound.pop(self._relocating, None)
        elif line.startswith("trying file="):
            self._tried = line.partition("=")[2]
        elif line.startswith("add ") and line.endswith(" [0] to global scope"):
            if library := self._library(line[4:].rpartition(" [0]")[0]):
                self._loads.append(Load(library, True))
                self.made_global.add(library)
        elif match := _FILE.match(line):
            self._file(*match.groups()[:3])

    def _file(self, name, event, user):
        if event == "generating link map":
            library = self._files[name] = self._library(name if "/" in name else self._tried)
            if self._asked[0] == "needed by":
                self._links.append((self._library(self._asked[1]), name, library))
            elif library:
                self._loads.append(Load(library))
        elif event == "destroying link map":
            self.settle()
            self._loads = [x for x in self._loads if x.library is not self._library(name)]
        else:
            self._asked = event, user

    def settle(self):
        """Compare all that has been loaded since the last call."""
        process = self.installation.bind(self._loads)
        for user, name, library in self._links:
            if user in process.dependencies:
                self.dependencies += 1
                listed = (
                    name if name in user.linkage.needed else user.linkage.filters[0]
                )  # expanded
                if (chosen := process.dependencies[user].get(listed)) is not library:
                    real, model = (each and each.path for each in (library, chosen))
                    self.differences.append(f"{user}: {name} is {real}, not {model}")
        for path, real in self._bound.items():
            user = self._library(path)
            if user is not self.installation.python and not _is_loader(path):
                self._compare(process, user, path, real)
        self._links, self._bound = [], defaultdict(set)

    def _compare(self, process, user, path, real):
        if user not in process.numbers:
            self.differences.append(f"{path} is loaded")
            return
        files = {provider: self._library(provider) for _, provider in real}
        real = {(name, files[provider] or self.installation.python) for name, provider in real}
        model, searched = set(), set()
        for provider, rows, _ in process.by_provider(user, user.linkage.references):
            if provider:
                model.update((name, provider) for name in user.linkage.names(rows))
                rows = rows[user.linkage.has(rows, LOOKED_UP)]
                searched.update((name, provider) for name in user.linkage.names(rows))
        self.bindings += len(real)
        self.differences += [f"{user}: {name} is from {by}" for name, by in real - model]
        self.differences += [f"{user}: {name} is not from {by}" for name, by in searched - real]


def _is_loader(path):
    return os.path.basename(path).startswith("ld-linux")  # noqa: PTH119


def compare(installation, script, folder):
    """Run the script in the installation's Python, and compare every file and binding."""
    variables = {
        "LD_DEBUG": "files,libs,reloc,bindings,scopes",
        "LD_DEBUG_OUTPUT": str(folder / "ld"),
        "LD_BIND_NOW": "1",
    }
    command = [installation.interpreter.location, "-c", script]
    with subprocess.Popen(
        command, env=os.environ | variables, cwd=folder, stdout=subprocess.DEVNULL
    ) as child:
        comparison = Comparison(installation, child.wait())
    with (folder / f"ld.{child.pid}").open(encoding="latin-1") as log:
        for line in log:
            number, _, text = line.partition(":\t")
            if number.strip() == str(child.pid):
                comparison.take(text.strip())
    comparison.settle()
    for log in folder.glob("ld.*"):
        log.unlink()
    return comparison
