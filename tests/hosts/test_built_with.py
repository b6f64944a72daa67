"""The default target: the release that the wheel was built with, from any Python's build."""

import os
import sys

import pytest

import tfrepair
from tests.support import command
from tests.support.cache import run
from tests.support.command import assert_one_line_error
from tests.support.fakes import caller, index, library, pip_settings, release_site, release_wheel
from tests.support.mini import FRAMEWORK, OP
from tests.support.schema import report
from tests.support.wheels import make_wheel, unpack

pytestmark = pytest.mark.slow
LINUX = "manylinux_2_28_x86_64"


def chosen(*arguments, **options):
    (target,) = report("check", *arguments, **options)["wheels"][0]["targets"]
    return target["distribution"], target["version"], target["reason"]


def project(folder, *requires, name="demo"):
    text = f"[build-system]\nrequires = {list(requires)}\n[project]\nname = '{name}'\n"
    (folder / "pyproject.toml").write_text(text)
    return folder


def test_any_pythons_build_serves_and_is_downloaded_once(tmp_path):
    release_wheel(tmp_path / "index", "2.18.1", tag=f"cp313-cp313-{LINUX}")
    env = pip_settings(tmp_path / "index")
    for python in ("cp315-cp315", "cp314-cp314t", "cp39-cp39"):
        wheel = caller(tmp_path, "Middle", "tensorflow-cpu==2.18.1", tag=f"{python}-{LINUX}")
        assert chosen(wheel, env=env)[:2] == ("tensorflow-cpu", "2.18.1")
    assert len(list(tmp_path.glob("cache/wheels/*/*.whl"))) == 1


def test_the_wheels_own_python_comes_first_and_alone_can_verify_it(tmp_path):
    release_wheel(tmp_path / "index", "2.17.1", tag=f"cp39-cp39-{LINUX}")
    release_wheel(tmp_path / "index", "2.19.0", tag=f"cp314-cp314-{LINUX}")
    env = pip_settings(tmp_path / "index")
    assert chosen(caller(tmp_path, "Always", tag=f"cp39-cp39-{LINUX}"), env=env)[1] == "2.17.1"
    wheel = caller(tmp_path, "Always", tag=f"cp314-cp314t-{LINUX}")
    done = command.tfrepair("fix", wheel, "--verify", "-w", tmp_path / "out", env=env)
    assert_one_line_error(done, "and Python 3.14t, so the wheel cannot be verified", "--no-verify")
    assert not (tmp_path / "out").exists()


def test_the_builds_requirement_picks_the_release(tmp_path):
    installed = [str(release_site(tmp_path, "2.19.0")), os.environ.get("PYTHONPATH", "")]
    env = index(tmp_path) | {"PYTHONPATH": os.pathsep.join(installed)}
    old, new = 'tensorflow==2.16.*; python_version<"3.10"', 'tensorflow<2.18; python_version>"3.9"'
    folder = project(tmp_path, "setuptools", old, new)
    assert chosen(caller(tmp_path, "Middle"), cwd=folder, env=env)[1:] == (
        "2.17.1",
        "its build requires tensorflow<2.18, and the wheel names no TensorFlow",
    )
    wheel = caller(tmp_path, "Old", "tensorflow>=2", tag=f"cp39-cp39-{LINUX}")
    assert chosen(wheel, "--config", folder, env=env)[1] == "2.16.2"
    assert chosen(caller(tmp_path, "New", name="another"), cwd=folder, env=env)[1] == "2.19.0"


def test_the_builds_requirement_cannot_hide_a_wrong_requires_dist(tmp_path):
    env, folder = index(tmp_path), project(tmp_path, "tensorflow==2.17.1")
    wheel = caller(tmp_path, "Middle", "tensorflow-cpu==2.19.0", tag=f"cp311-cp311-{LINUX}")
    _, version, reason = chosen(wheel, cwd=folder, env=env | {"TFREPAIR_SEARCH": "0"}, code=1)
    assert version == "2.19.0" and "its build's tensorflow==2.17.1" in reason


def test_under_cibuildwheel_the_builds_own_python_is_asked(tmp_path):
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    unpack(release_wheel(tmp_path, "2.17.0"), next(tmp_path.glob("env/lib/*/site-packages")))
    env = {"CIBUILDWHEEL": "1", "PATH": str(tmp_path / "env/bin"), "PIP_NO_INDEX": "1"}
    _, version, reason = chosen(caller(tmp_path, "Middle"), cwd=tmp_path, env=env)
    assert (version, reason.partition(",")[0]) == ("2.17.0", "installed for the python on PATH")


def with_abseil(date, function, body):
    status = f"namespace absl {{ inline namespace lts_{date} {{ class Status; }} }}"
    return f"{status}\nnamespace tensorflow {{ int {function}(absl::Status*){body} }}\n"


HISTORY = {
    "2.14.1": ("20220623", "Early"),
    "2.15.1": ("20230125", "Early"),
    "2.16.2": ("20230802", "Early"),
    "2.17.1": ("20230802", "Late"),
    "2.18.1": ("20240116", "Late"),
    "2.19.0": ("20250127", "Late"),
    "2.20.0": ("20250814", "Late"),
}


def test_a_wheel_that_names_none_is_traced_by_its_abseil(tmp_path):
    def framework(date, function):
        text = with_abseil(date, function, "{ return 1; }")
        return library(text, f"-Wl,-soname,{FRAMEWORK}", name=FRAMEWORK)

    def wheel(date, **options):
        text = with_abseil(date, "Early", ";") + "int call() { return tensorflow::Early(0); }"
        op = library(text, framework(date, "Early"), "-Wl,-rpath,$ORIGIN/../../tensorflow")
        return make_wheel(tmp_path, {OP: op}, tag=f"cp311-cp311-{LINUX}", **options)

    for version, build in HISTORY.items():
        files = {f"tensorflow/{FRAMEWORK}": framework(*build)}
        release_wheel(tmp_path / "index", version, files=files)
    env = pip_settings(tmp_path / "index")
    assert chosen(wheel("20230802"), env=env)[1:] == (
        "2.16.2",
        "it was built with abseil lts_20230802, as this release was",
    )
    assert len(list(tmp_path.glob("cache/wheels/*/*.whl"))) < len(HISTORY)
    assert chosen(wheel("20230802"), "--no-search", env=env, code=1)[1] == "2.20.0"
    assert chosen(wheel("20230303"), env=env, code=1)[1] == "2.20.0"
    # pip would install the newest beside this one, so it does not fit what it asks for.
    assert chosen(wheel("20230802", requires=["tensorflow"]), env=env, code=1)[1] == "2.20.0"


@pytest.mark.parametrize(
    ("requires", "expected"),
    [
        ("tf-nightly", ("tf-nightly-cpu", "2.21.0.dev20260101")),
        ("tensorflow-rocm", ("tensorflow-rocm", "2.17.0.600")),
        ("tensorflow-rocm>=2.18,<2.19", ("tensorflow-cpu", "2.18.1")),
    ],
)
def test_nightly_and_rocm_builds(requires, expected, tmp_path):
    env = index(tmp_path)
    files = {
        f"tensorflow/{FRAMEWORK}": library("namespace tensorflow { int Always() { return 1; } }")
    }
    release_wheel(tmp_path / "index", "2.21.0.dev20260101", "tf_nightly", files={})
    release_wheel(tmp_path / "index", "2.21.0.dev20260101", "tf_nightly_cpu", files)
    release_wheel(tmp_path / "index", "2.17.0.600", "tensorflow_rocm", files)
    assert chosen(caller(tmp_path, "Always", requires), env=env)[:2] == expected


def test_pips_own_settings_do_not_hide_the_index(tmp_path):
    (tmp_path / "pip.conf").write_text("[global]\nquiet = 3\nrequire-virtualenv = true\n")
    env = index(tmp_path) | {"PIP_QUIET": "1", "PIP_CONFIG_FILE": str(tmp_path / "pip.conf")}
    assert chosen(caller(tmp_path, "New"), env=env)[1] == "2.19.0"


def test_a_pip_that_fails_is_not_taken_for_an_empty_index(tmp_path, monkeypatch):
    for name, value in (index(tmp_path) | {"PIP_TIMEOUT": "soon"}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PIP_DEFAULT_TIMEOUT", raising=False)
    (result,) = tfrepair.check(caller(tmp_path, "New"))["wheels"]
    assert result["error"].startswith("pip cannot list") and "soon" in result["error"]
