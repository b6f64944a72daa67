"""Earlier releases of tfrepair, built from the git history. What they wrote is in use."""

import sys

from tests.support.cache import ROOT, cached, run, uv

FIRST, SECOND = "d1f426a", "85af4dc"


def release(commit):
    """A Python in which that commit is installed."""

    def make(folder):
        run("git", "-C", ROOT, "archive", "--prefix=source/", "-o", folder / "a.tar", commit)
        run("tar", "-xf", "a.tar", cwd=folder)
        uv("venv", "--python", sys.executable, folder / "env")
        uv("pip", "install", "--python", folder / "env/bin/python", folder / "source")

    return cached("tools", f"tfrepair-{commit}", make) / "env/bin/python"
