"""Where build steps run: once each in the test cache, or aloud in a folder that is kept."""

import shlex
import shutil
import subprocess
from functools import cache

from tests.differential.idioms import SOURCES
from tests.support.cache import cached, digest


class BuildError(Exception):
    """A compiler or linker failed."""


@cache
def miniature():
    """A copy of the miniature's sources. Its path changes with them, and so does every command."""
    texts = {file.name: file.read_text() for file in sorted(SOURCES.glob("*.*"))}
    return Workshop().make("sources", files=texts)


class Workshop:
    def __init__(self, keep=None):
        self.keep = keep
        self._made = set()

    def say(self, *command):
        if self.keep:
            print(shlex.join(map(str, command)), flush=True)

    def make(self, name, *commands, files=None):
        """The folder in which `files` were written and `commands` then run."""
        commands = [[str(word) for word in command] for command in commands]

        def fill(folder):
            self.say("cd", folder)
            for path, text in (files or {}).items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_text(text)
            for command in commands:
                self.say(*command)
                done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
                if done.returncode:
                    raise BuildError(f"{done.stderr.strip()}\n{shlex.join(command)}")

        if not self.keep:
            return cached("differential", f"{name}-{digest(commands, files)}", fill)
        folder = self.keep / name
        if name not in self._made:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            fill(folder)
            self._made.add(name)
        return folder
