"""An editable install is examined and protected like any package, and is never changed."""

import os
import shutil

import pytest

from tests.support import packages as p
from tests.support.cache import uv
from tests.support.command import findings, report
from tests.support.packages import Env, found, package

pytestmark = pytest.mark.slow

SETUPTOOLS = ("setuptools", "setuptools.build_meta")
HATCH = ("hatchling", "hatchling.build")
LAYOUTS = {
    "import hook": (SETUPTOOLS, "."),
    "src folder": (SETUPTOOLS, "src"),
    "whole checkout": (HATCH, "."),
}


def develop(env, name, module, source=p.IMPORTS, layout="whole checkout"):
    """Install a project whose module was built in place, and return its package's folder."""
    (requirement, backend), folder = LAYOUTS[layout]
    project = env.folder.parent / f"my projéct {name}"
    (own := project / folder / name).mkdir(parents=True)
    (own / "__init__.py").write_text(source)
    shutil.copy(module, own / "_ext.so")
    (project / "pyproject.toml").write_text(
        f'[build-system]\nrequires = ["{requirement}"]\nbuild-backend = "{backend}"\n'
        f'[project]\nname = "{name}"\nversion = "1.0"\n'
    )
    uv("pip", "install", "--python", env.python, "-e", project)
    return own


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_collision_is_cured_on_the_other_side(layout, tmp_path):
    env = Env.of(tmp_path / "env", package(tmp_path, "one", p.limits(1)))
    env.pad("one")
    own = develop(env, "two", p.limits(2), layout=layout)
    os.mkfifo(own / "control")
    assert not env.passes("one", "two") and found(env.doctor()) == {("error", "merged-state")}
    assert [cure["name"] for cure in env.doctor(fix=True)["treatment"]["cures"]] == ["one"]
    assert env.passes("one", "two") and env.passes("two", "one")
    assert (own / "_ext.so").read_bytes() == p.limits(2).read_bytes()


def test_two_editable_installs_are_named_and_left_alone(tmp_path):
    env = Env.of(tmp_path / "env")
    folders = [develop(env, name, p.limits(n)) for n, name in enumerate(("one", "two"), 1)]
    assert "it is an editable install" in p.advice(env.doctor(), "rebuild")[0]
    before, document = env.snapshot(), env.doctor(fix=True)
    assert document["exit_code"] == 1 and env.snapshot() == before
    for number, folder in enumerate(folders, 1):
        assert (folder / "_ext.so").read_bytes() == p.limits(number).read_bytes()


def test_an_editable_user_keeps_what_it_takes_from_a_preload(tmp_path):
    env = Env.of(tmp_path / "env", *p.captured(tmp_path))
    env.pad("two")
    user = p.extension("namespace codec { int Release(); }", "codec::Release() + 41")
    develop(env, "three", user, f"import one\n{p.IMPORTS}")
    assert env.passes("three") and not env.passes("one", "two")
    assert env.doctor(fix=True)["exit_code"] == 0
    assert env.passes("three", "one", "two")


def test_the_rest_of_a_checkout_is_no_part_of_the_package(tmp_path):
    env = Env.of(tmp_path / "env", package(tmp_path, "one", p.limits(1)))
    project = develop(env, "two", p.limits(1)).parent
    for folder in ("build/lib/two", "tests", "venv/old"):
        (project / folder).mkdir(parents=True)
        (project / folder / "__init__.py").touch()
        shutil.copy(p.limits(2), project / folder / "_ext.so")
    document = env.doctor(strict=True)
    assert document["exit_code"] == 0 and document["examined"] == ["one 1.0", "two 1.0"]


def test_beside_an_environment_with_an_editable_install(tmp_path):
    env = Env.of(tmp_path / "env")
    develop(env, "two", p.limits(2))
    document = report(
        "check", package(tmp_path, "one", p.limits(1)), "--beside", env.folder, code=1
    )
    assert [finding["code"] for finding in findings(document["wheels"][0])] == ["merged-state"]
