"""The environments of testdata/environments.toml."""

import os
import shutil
from dataclasses import dataclass

import tomli

from tests.support.cache import ROOT, cached, digest, environment, interpreter, run, uv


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
    no_deps: tuple = ()
    second_site: tuple = ()
    conda: tuple = ()
    cured: bool = False
    workaround: str = ""
    without_script: bool = False

    def env(self):
        if not (self.conda or self.second_site):
            return environment(*self.pins, no_deps=self.no_deps, python=self.python)
        key = digest(self.pins, self.no_deps, self.conda, self.second_site, self.python)
        return cached("envs", f"{[*self.pins, *self.conda][0]}-{key}", self._make)

    def _make(self, folder):
        if self.conda:
            folder.rmdir()
            run("micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", *self.conda)
        else:
            uv("venv", "--python", interpreter(self.python), folder)
        install = ("pip", "install", "--python", folder / "bin/python")
        if self.pins:
            uv(*install, *self.pins)
        if self.no_deps:
            uv(*install, "--no-deps", *self.no_deps)
        if self.second_site:
            second = folder / "second/site-packages"
            uv(*install, "--no-deps", "--target", second, *self.second_site)
            site = folder / f"lib/python{self.python}/site-packages"
            (site / "second.pth").write_text(f"{second}\n")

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
