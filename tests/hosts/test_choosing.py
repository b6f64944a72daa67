"""Finding the target: every form of --tensorflow, the default, and the user's pip settings."""

import os

import pytest

import tfrepair
from tests.support import command
from tests.support.command import assert_one_line_error
from tests.support.fakes import caller, index, pip_settings, release_site, release_wheel
from tests.support.schema import report
from tests.support.wheels import make_wheel, unpack
from tfrepair.hosts.requirement import wanted_tensorflow
from tfrepair.model import Platform
from tfrepair.packages.wheel.archive import open_wheel


def chosen(document):
    (target,) = document["wheels"][0]["targets"]
    return target["distribution"], target["version"], target["reason"]


@pytest.mark.parametrize(
    "form",
    [
        "env",
        "env/lib/python3.11/site-packages",
        "env/lib/python3.11/site-packages/tensorflow",
        "*.whl",
    ],
)
def test_a_path_names_the_target(form, tmp_path):
    unpack(release_wheel(tmp_path, "2.18.1"), tmp_path / "env/lib/python3.11/site-packages")
    path = next(tmp_path.glob(form))
    document = tfrepair.check(caller(tmp_path, "Middle"), tensorflow=path)
    assert chosen(document) == ("tensorflow-cpu", "2.18.1", f"--tensorflow {path}")
    assert document["exit_code"] == 0


@pytest.mark.parametrize("spec", ["missing/folder", "numpy==2.0", "tensorflow-2.19.0.whl"])
def test_what_is_neither_path_nor_tensorflow_is_an_error(spec, tmp_path):
    with pytest.raises(tfrepair.TfrepairError, match="neither an existing path nor a requirement"):
        tfrepair.check(caller(tmp_path, "Always"), tensorflow=spec)


def test_the_installed_tensorflow_is_the_default_if_it_fits(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(release_site(tmp_path, "2.17.1"))
    document = tfrepair.check(caller(tmp_path, "Middle", "tensorflow~=2.17.0"))
    reason = "installed beside tfrepair, and the wheel requires tensorflow~=2.17.0"
    assert chosen(document) == ("tensorflow-cpu", "2.17.1", reason)


LINUX, MAC, WINDOWS = (
    Platform("elf", "x86_64"),
    Platform("macho", "aarch64"),
    Platform("pe", "x86_64"),
)
BY_SYSTEM = [
    'tensorflow-macos==2.15.0; sys_platform == "darwin" and platform_machine == "arm64"',
    'tensorflow-intel==2.14.0; platform_system == "Windows"',
    'tensorflow-aarch64==2.13.0; sys_platform == "linux" and platform_machine == "aarch64"',
]


@pytest.mark.parametrize(
    ("requires", "platform", "said"),
    [
        (["numpy", "tensorflow-text==2.1"], LINUX, "the wheel names no TensorFlow"),
        (["Tensorflow_CPU (<2.19,>=2.18)"], LINUX, "the wheel requires tensorflow-cpu>=2.18,<2.19"),
        (
            ['tensorflow==2.16.*; extra == "tf"'],
            LINUX,
            "its extra 'tf' requires tensorflow==2.16.*",
        ),
        (['tensorflow<2; extra == "a"', "tensorflow>2"], LINUX, "the wheel requires tensorflow>2"),
        (BY_SYSTEM, MAC, "the wheel requires tensorflow-macos==2.15.0"),
        (BY_SYSTEM, WINDOWS, "the wheel requires tensorflow-intel==2.14.0"),
        (BY_SYSTEM, Platform("elf", "aarch64"), "the wheel requires tensorflow-aarch64==2.13.0"),
        (BY_SYSTEM, LINUX, "the wheel names no TensorFlow"),
    ],
)
def test_extras_markers_and_other_names(requires, platform, said, tmp_path):
    wheel = open_wheel(make_wheel(tmp_path, {}, requires=requires))
    assert str(wanted_tensorflow(wheel, platform)) == said


@pytest.mark.slow
def test_a_requirement_is_downloaded_once(tmp_path):
    env, wheel = index(tmp_path), caller(tmp_path, "Middle")
    arguments = ("check", wheel, "--tensorflow", "tensorflow-cpu==2.17.0")
    assert chosen(report(*arguments, env=env))[:2] == ("tensorflow-cpu", "2.17.0")
    for file in (tmp_path / "index").iterdir():
        file.unlink()
    assert chosen(report(*arguments, env=env))[:2] == ("tensorflow-cpu", "2.17.0")
    done = command.tfrepair("check", wheel, "--tensorflow", "tensorflow-cpu==2.18.1", env=env)
    assert_one_line_error(done, "pip finds no tensorflow-cpu==2.18.1")


@pytest.mark.slow
def test_the_default_is_the_newest_admitted_release(tmp_path):
    env = index(tmp_path) | {"PYTHONPATH": str(release_site(tmp_path, "2.18.1"))}
    wheel = caller(tmp_path, "Middle", 'tensorflow-cpu<2.18; extra == "cpu"')
    assert chosen(report("check", wheel, env=env))[1:] == (
        "2.17.1",
        "the newest release allowed: its extra 'cpu' requires tensorflow-cpu<2.18;"
        " the installed 2.18.1 does not qualify",
    )


@pytest.mark.slow
def test_without_a_requirement_any_final_release_will_do(tmp_path):
    """The newest here is published as `tensorflow`, and its `-cpu` wheel is an empty pointer."""
    env = index(tmp_path)
    release_wheel(tmp_path / "index", "2.19.0", files={})
    release_wheel(tmp_path / "index", "2.19.0", "tensorflow")
    assert chosen(report("check", caller(tmp_path, "Always"), env=env)) == (
        "tensorflow",
        "2.19.0",
        "the newest release: the wheel names no TensorFlow",
    )


@pytest.mark.slow
def test_the_index_in_pips_own_configuration_is_used(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    wheel = release_wheel(tmp_path / "simple/tensorflow-cpu", "2.16.2")
    wheel.with_name("index.html").write_text(f'<!DOCTYPE html><a href="{wheel.name}">wheel</a>')
    simple = (tmp_path / "simple").as_uri()
    (tmp_path / "pip.conf").write_text(
        f"[global]\nindex-url = {simple}\nextra-index-url = {simple}\n"
    )
    env = {
        "PIP_CONFIG_FILE": str(tmp_path / "pip.conf"),
        "TFREPAIR_CACHE_DIR": str(tmp_path / "cache"),
    }
    assert chosen(report("check", caller(tmp_path, "Old"), env=env))[1] == "2.16.2"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tensorflow", "tensorflow-cpu"])
def test_the_distribution_that_the_wheel_names_is_preferred(name, tmp_path):
    env = index(tmp_path)
    release_wheel(tmp_path / "index", "2.18.1", "tensorflow")
    wheel = caller(tmp_path, "Always", f"{name}==2.18.1")
    assert chosen(report("check", wheel, env=env))[:2] == (name, "2.18.1")


@pytest.mark.slow
def test_a_later_patch_of_another_distribution_is_passed_over(tmp_path):
    release_wheel(tmp_path / "index", "2.17.0")
    release_wheel(tmp_path / "index", "2.17.1", "tensorflow")
    wheel = caller(tmp_path, "Always", "tensorflow-cpu==2.17.*")
    document = report("check", wheel, env=pip_settings(tmp_path / "index"))
    assert chosen(document)[:2] == ("tensorflow-cpu", "2.17.0")
