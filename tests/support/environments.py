"""The environments of testdata/environments.toml."""

import os
import shutil
from dataclasses import dataclass

import tomli

from tests.support.cache import ROOT, environment


@dataclass(frozen=True)
class Case:
    python: str
    pins: list
    expect: str
    script: str
    cause: str = ""
    report: str = ""
    names: str = ""
    options: tuple = ()
    order: str = ""
    large: bool = False
    in_ci: bool = False

    def env(self):
        return environment(*self.pins, python=self.python)

    def copy(self, folder):
        """One that may be cured. Like uv, it shares the files by hard links where it can."""

        def link(source, destination):
            try:
                os.link(source, destination)
            except OSError:
                shutil.copy2(source, destination)

        return shutil.copytree(self.env(), folder, symlinks=True, copy_function=link)


CASES = {
    name: Case(**fields)
    for name, fields in tomli.loads((ROOT / "testdata/environments.toml").read_text()).items()
}
