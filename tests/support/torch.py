"""Real PyTorch, and published extensions of it."""

import os
import subprocess

import tomli

from tests.support.cache import ROOT, cached, download, environment, run

_LISTED = tomli.loads((ROOT / "testdata/torch-extensions.toml").read_text())
RELEASES, EXTENSIONS = _LISTED["torch"], _LISTED["extensions"]
_COMPANY = ("numpy<2", "pillow", "requests", "tqdm", "packaging", "setuptools", "pip")


def torch(version="2.13.0"):
    """Its environment. pip fetches the wheel, so that one which pip is set to prefer is taken."""
    release = RELEASES[version]
    if not release.get("conda"):
        wheel = download(f"torch=={version}", python=release["python"])
        return environment(str(wheel), *_COMPANY, python=release["python"])

    def make(folder):
        options = ("-q", "-y", "--override-channels", "-c", "conda-forge", "-p", folder / "env")
        pins = (f"python={release['python']}", f"pytorch={version}.*=cpu_generic*", "packaging")
        run("micromamba", "create", *options, *pins, "numpy")

    return cached("envs", f"conda-torch-{version}", make) / "env"


def run_in(env, script, *paths):
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    command = [env / "bin/python", "-c", script]
    return subprocess.run(command, capture_output=True, text=True, env=variables, cwd=env)
