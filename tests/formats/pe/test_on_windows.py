"""tfrepair's own command, installed and run by CPython for Windows."""

import json

import pytest
import tomli

from tests.formats.pe import build
from tests.formats.pe.build import CHECKS, OP, mini_tensorflow, op
from tests.formats.pe.wine import PYTHON, right, run_python, site, verdicts, windows_path, wine
from tests.support.cache import ROOT, download, uv
from tests.support.command import fix
from tests.support.wheels import members, unpack

pytestmark = pytest.mark.slow


def installed(folder):
    """The command. uv resolves its dependencies for Windows, and pip makes the two programs."""
    requirements = tomli.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    # Later releases of numpy call functions that Wine 8's C runtime lacks.
    dependencies = site(*requirements, "numpy<2")
    uv("build", "--wheel", "--out-dir", folder, ROOT)
    wheels = [*folder.glob("*.whl"), download("delvewheel", ("win_amd64",), PYTHON)]
    options = ["--no-index", "--no-deps", "--no-compile", "--ignore-installed"]
    options += ["--prefix", windows_path(folder), *map(windows_path, wheels)]
    done = run_python([dependencies], "-m", "pip", "install", *options)
    assert done.returncode == 0, done.stderr
    variables = {
        "PYTHONPATH": ";".join(map(windows_path, (folder / "Lib/site-packages", dependencies))),
        "WINEPATH": windows_path(folder / "Scripts"),
        "TFREPAIR_CACHE_DIR": windows_path(folder / "cache"),
    }

    def command(*arguments):
        words = [word if isinstance(word, str) else windows_path(word) for word in arguments]
        done = wine(folder / "Scripts/tfrepair.exe", *words, "--json", **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    return command


def test_fix_makes_the_same_libraries_as_on_this_system(tmp_path):
    mini, folder = mini_tensorflow("new"), tmp_path / "with space"
    files = {
        OP: op(folder / "_op.dll", "references.cc", ["runtime.cc"]),
        "demo/other.dll": op(folder / "other.dll", "CHECK(version) { return Version() == 2; }"),
    }
    wheel, command = build.wheel(folder, files), installed(tmp_path / "installed")
    link_map = ("--debug-file", folder / "_op.map")

    document = command("fix", wheel, "--tensorflow", mini.site, *link_map, "-w", folder / "out")
    assert document["wheels"][0]["bundling"]["tool"] == "delvewheel"
    fixed = folder / "out" / wheel.name
    here = members(fix(wheel, mini.site, folder / "here", *link_map)[0])
    for name in files:
        assert members(fixed)[name] == here[name] != members(wheel)[name]
    after = unpack(fixed, tmp_path / "site") / OP
    assert verdicts(*mini.libraries, after, *CHECKS) == right(*CHECKS)
    assert OP in json.dumps(command("diff", wheel, fixed))
