"""A wheel that fails on real TensorFlow, its repair, and the same script passing."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from tests.support.cache import ROOT, uv
from tests.support.tensorflow import package_folder, tensorflow

RELEASE = "2.21.0"
# Each command, and the exit code that it must end with.
STEPS = (
    ("pip install -q --no-deps dist/*.whl && python smoke.py", 1),
    ("tfrepair fix dist/*.whl --tensorflow .venv", 0),
    ("pip install -q --no-deps --force-reinstall wheelhouse/*.whl && python smoke.py", 0),
)


def prepare(folder):
    """A project whose .venv sees the tests' TensorFlow. Returns the variables of its shell."""
    package = package_folder(tensorflow(RELEASE))
    uv("venv", "--seed", "--python", package.parents[3] / "bin/python", folder / ".venv")
    site = next(folder.glob(".venv/lib/*/site-packages"))
    for entry in (package, *package.parent.glob("tensorflow_cpu-*.dist-info")):
        (site / entry.name).symlink_to(entry)
    (site / "tensorflow.pth").write_text(str(package.parent))
    shutil.copytree(ROOT / "testdata/wheels", folder / "dist")
    (folder / "dist/smoke.py").rename(folder / "smoke.py")
    folders = (str(folder / ".venv/bin"), sysconfig.get_path("scripts"), os.environ["PATH"])
    quiet = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "0"}
    quiet |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_ROOT_USER_ACTION": "ignore"}
    return {**os.environ, **quiet, "PATH": os.pathsep.join(folders)}


def main():
    print(f"# Beside tensorflow-cpu {RELEASE}, which is downloaded the first time", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        variables = prepare(Path(folder))
        for command, expected in STEPS:
            print(f"$ {command}", flush=True)
            code = subprocess.call(
                command, shell=True, cwd=folder, env=variables, stderr=sys.stdout
            )
            if code != expected:
                sys.exit(f"the exit code was {code}, and {expected} was expected")


if __name__ == "__main__":
    main()
