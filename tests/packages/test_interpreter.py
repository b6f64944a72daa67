"""Another Python's search path is found as that Python finds it, and none of its packages runs."""

import json
import os
import shutil
from pathlib import Path

import pytest

from tests.pipeline.image import python
from tests.support import command
from tests.support import packages as p
from tests.support.cache import download, run, uv
from tests.support.fakes import pip_settings
from tfrepair.install.access import managed_by
from tfrepair.packages.interpreter import describe_interpreter, download_for

SYSTEM = "/usr/bin/python3"
PYTHONS = [SYSTEM, *(pytest.param(abi, marks=pytest.mark.slow) for abi in ("cp39", "cp315"))]


def environment(folder, base, *options):
    uv("venv", "--python", base if base == SYSTEM else python(base), *options, folder)
    return folder / "bin/python", next(folder.glob("lib/python3*/site-packages"))


@pytest.mark.parametrize("kind", ["base", "virtual", "virtual that sees the base"])
@pytest.mark.parametrize("base", PYTHONS)
def test_the_path_is_the_interpreters_own(base, kind, tmp_path, monkeypatch):
    program, site = environment(
        tmp_path / "env", base, *["--system-site-packages"] * ("sees" in kind)
    )
    program = program.resolve() if kind == "base" else program
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join(map(str, (tmp_path / "b", tmp_path / "given")))
    )
    user = tmp_path / "user" / site.relative_to(tmp_path / "env")
    for folder in (user, site / "near", site / "# no", *(tmp_path / name for name in "abc")):
        folder.mkdir(parents=True)
    (site / "b.pth").write_text(f"# no\n\nimport os\nnear  \r\nabsent\n{tmp_path}/b\n")
    (site / "a.pth").write_text("../../../../a")
    (user / "c.pth").write_text(f"{tmp_path}/c\n")
    real = json.loads(run(program, "-c", "import json, sys; print(json.dumps(sys.path[1:]))"))
    found = describe_interpreter(program).paths
    assert list(filter(os.path.exists, found)) == list(filter(os.path.exists, real))


@pytest.mark.parametrize("base", PYTHONS)
def test_no_hook_runs(base, tmp_path, monkeypatch):
    program, site = environment(tmp_path / "env", base)
    trap = f"import os; os.makedirs({str(tmp_path / 'ran')!r}, exist_ok=True)\n"
    (given := tmp_path / "given").mkdir()
    for name in ("hook.pth", "hook.py", "sitecustomize.py", "usercustomize.py"):
        (site / name).write_text(trap)
    (site / "entry.start").write_text("hook:os.getpid\n")
    for name in ("json.py", "site.py", "sysconfig.py", "runpy.py", "sitecustomize.py"):
        (given / name).write_text(trap)
    wheel = p.make_wheel(tmp_path / "index", {}, tag="py3-none-any")
    if base == "cp39":  # which tfrepair's own pip may have dropped
        shutil.copy(download("pip==25.2"), wheel.parent)
    for name, value in {**pip_settings(wheel.parent), "PYTHONPATH": str(given)}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(given)
    assert str(site) in describe_interpreter(program).paths
    assert download_for(program, "--dest", tmp_path, "demo").returncode == 0
    assert (tmp_path / wheel.name).exists() and not (tmp_path / "ran").exists()


def test_searching_for_a_newer_release_runs_none_either(tmp_path):
    env = p.Env.of(tmp_path / "env", *p.soname(tmp_path / "index"))
    (env.site / "hook.pth").write_text(f"import os; os.mkdir({str(tmp_path / 'ran')!r})\n")
    settings = pip_settings(tmp_path / "index")
    done = command.tfrepair("doctor", "--python", env.folder, "--search", env=settings)
    assert "downloading the newest" in done.stderr and not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["../env", "../env/bin/../bin/python", "link/../env", "../alias"])
def test_an_environment_is_its_own_by_any_name(name, tmp_path, monkeypatch):
    _, site = environment(tmp_path / "env", SYSTEM, "--system-site-packages")
    (tmp_path / "here").mkdir()
    (tmp_path / "here/link").symlink_to(tmp_path / "env")
    (tmp_path / "alias").symlink_to("env")
    monkeypatch.chdir(tmp_path / "here")
    found = describe_interpreter(Path(name))
    (own,) = (Path(path) for path in found.paths if Path(path).resolve() == site)
    assert managed_by(found) is managed_by(found, own) is managed_by(found, site) is None
    assert managed_by(found, Path("/usr/lib/python3/dist-packages"))
