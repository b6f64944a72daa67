"""`--beside`: the same collisions, found and repaired in a wheel before it is published."""

import pytest

import tfrepair
from tests.support import command
from tests.support import packages as p
from tests.support.command import codes
from tests.support.fakes import caller, pip_settings
from tests.support.mini import mini_tensorflow
from tests.support.packages import KINDS, Env, package
from tests.support.schema import valid
from tests.support.wheels import make_wheel
from tfrepair.report import html, markdown, terminal


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    """An index without TensorFlow, so that asking for one fails."""
    (tmp_path / "index").mkdir()
    for name, value in pip_settings(tmp_path / "index").items():
        monkeypatch.setenv(name, value)
    return tmp_path / "index"


@pytest.mark.parametrize(("code", "own"), [*((code, 1) for code in KINDS), ("captured-symbols", 0)])
def test_each_kind_is_found_and_repaired(code, own, tmp_path):
    wheels = KINDS[code](tmp_path)
    wheel, options = wheels[own], {"beside": wheels[1 - own], "jobs": 1}
    checked = valid(tfrepair.check(wheel, **options))
    assert (codes(checked["wheels"][0]), checked["exit_code"]) == ({("error", code)}, 1)
    assert all(code in style.render(checked) for style in (terminal, markdown, html))

    options["wheel_dir"] = tmp_path / "out"
    if code == "pybind11-type":
        refused = tfrepair.fix(wheel, **options)
        assert refused["exit_code"] == 1 and "--separate-pybind11" in terminal.render(refused)
    fixed = valid(tfrepair.fix(wheel, separate_pybind11=True, **options))["wheels"][0]
    env = Env.of(tmp_path / "env", fixed["output"], wheels[1 - own])
    assert env.passes("one", "two") and env.passes("two", "one")
    assert tfrepair.check(fixed["output"], strict=True, **options)["exit_code"] == 0


@pytest.mark.parametrize("form", ["requirement", "environment"])
def test_a_neighbour_can_be_named_in_other_ways(form, index, tmp_path):
    """The package that collides comes with the one that is named. An older `two` is replaced."""
    one, two = p.soname(index)
    app = make_wheel(index, {"app.py": ""}, name="app", requires=["one"])
    beside = "app>=1" if form == "requirement" else Env.of(tmp_path / "env", one, two, app).folder
    (wheel,) = command.report("check", two, "--beside", beside, code=1)["wheels"]
    assert codes(wheel) == {("error", "soname-clash")}
    assert sorted(wheel["targets"][0]["beside"]) == ["app 1.0", "one 1.0"]


@pytest.mark.parametrize("form", ["wheel", "environment"])
def test_verify_runs_both_orders(form, tmp_path):
    one, two = p.captured(tmp_path)
    beside = one if form == "wheel" else Env.of(tmp_path / "env", one).folder
    (script := tmp_path / "smoke.py").write_text(p.script("one", "two"))
    document = valid(tfrepair.verify(two, beside=beside, script=script))
    (verification,) = document["wheels"][0]["verifications"]
    outcomes = {run["order"]: run["outcome"] for run in verification["runs"]}
    assert outcomes == {"neighbours-first": "error", "wheel-first": "passed"}
    assert document["exit_code"] == 1 and "captured-symbols" in terminal.render(document)

    document = tfrepair.fix(
        two, beside=beside, script=script, verify=True, wheel_dir=tmp_path / "out"
    )
    assert document["exit_code"] == 0 and document["wheels"][0]["verifications"][0]["passed"]


def test_a_wheel_that_uses_tensorflow_has_both_targets(tmp_path):
    neighbour, wheel = p.soname(tmp_path)[0], caller(tmp_path, "Always")
    (failed,) = tfrepair.check(wheel, beside=neighbour)["wheels"]
    assert "pip finds no tensorflow" in failed["error"]

    site = mini_tensorflow(mode="global").site
    document = tfrepair.fix(p.soname(tmp_path)[1], beside=neighbour, tensorflow=site, dry_run=True)
    assert [target["beside"] for target in document["wheels"][0]["targets"]] == [[], ["one 1.0"]]
    assert document["wheels"][0]["status"] == "repaired"


def test_a_static_libstdcxx_is_found_without_a_neighbour(tmp_path):
    one, two = p.runtime(tmp_path)
    fixed, report = command.fix(two, mini_tensorflow().site, tmp_path / "out")
    assert codes(report) == {("error", "static-libstdcxx")}
    assert Env.of(tmp_path / "env", one, fixed).passes("one", "two")


def test_a_neighbours_own_libstdcxx_is_only_a_warning(tmp_path):
    one, two = p.runtime(tmp_path)
    assert codes(tfrepair.check(one, beside=two)["wheels"][0]) == {("warning", "static-libstdcxx")}


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ("absent.whl", "no such file"),
        ("./absent", "neither a wheel"),
        ("absent==1", "pip cannot download"),
        ("other-1.0-py3-none-manylinux_2_28_aarch64.whl", "nothing that --beside names is"),
    ],
)
def test_a_neighbour_that_cannot_be_had(spec, words, tmp_path):
    make_wheel(tmp_path, {"other.py": ""}, name="other", tag="py3-none-manylinux_2_28_aarch64")
    done = command.tfrepair(
        "check", package(tmp_path, "two", p.codec(2)), "--beside", spec, cwd=tmp_path
    )
    assert done.returncode == 2 and words in done.stderr and "Traceback" not in done.stderr
