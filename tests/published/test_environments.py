"""Environments of published packages: each fails and is cured, or is left in peace."""

import subprocess

import pytest

from tests.support import command
from tests.support.cache import download
from tests.support.environments import CASES
from tests.support.packages import advice
from tests.support.schema import report
from tests.support.tensorflow import tensorflow
from tests.support.wheels import install
from tfrepair.report import terminal

pytestmark = pytest.mark.corpus


def cases(*expected):
    return [
        pytest.param(case, id=name, marks=[pytest.mark.sample] * case.in_ci)
        for name, case in CASES.items()
        if case.expect in expected
    ]


def assert_passes(env, script, folder):
    done = subprocess.run([env / "bin/python", "-c", script], capture_output=True, cwd=folder)
    assert done.returncode == 0, done.stderr.decode(errors="replace")[-3000:]


@pytest.mark.parametrize("case", cases("cure", "name"))
def test_a_failing_environment_is_cured(case, tmp_path):
    env = case.copy(tmp_path / "env")
    document = report("doctor", "--python", env, *["--strict"] * (case.expect == "name"), code=1)
    assert case.names in terminal.render(document)
    if case.order:
        assert f"until then, import {case.order}" in advice(document, "import-order")
        assert_passes(env, f"import {case.order.replace(' before', ',')}\n{case.script}", tmp_path)

    (script := tmp_path / "smoke.py").write_text(case.script)
    fix = ("doctor", "--python", env, "--fix", *case.options)
    treatment = report(*fix, "--script", script, "--timeout", 150, timeout=1200)["treatment"]
    assert [run["outcome"] == "passed" for run in treatment["script"]] == [False, True]
    assert report(*fix)["treatment"]["cures"] == []
    assert_undone(case, env, treatment)


def assert_undone(case, env, treatment):
    report("doctor", "--python", env, "--undo")
    site = next(env.glob("lib/*/site-packages"))
    for name in (name for cure in treatment["cures"] for name in cure["files"]):
        original = case.env() / site.relative_to(env) / name
        assert original.exists() == (site / name).exists()
        assert not original.exists() or original.read_bytes() == (site / name).read_bytes()


def script_of(case, folder):
    (script := folder / "program.py").write_text(case.script)
    return script


@pytest.mark.parametrize("case", cases("watch"))
def test_the_cause_of_a_failing_run_is_named(case, tmp_path):
    words = ("doctor", "--python", case.env())
    document = report(
        *words, "--script", script_of(case, tmp_path), "--timeout", 60, code=1, cwd=tmp_path
    )
    first = document["packages"][0]["findings"][0]
    assert (first["severity"], first["in_run"]) == ("error", "cause")
    assert case.names in first["message"] and first["code"] != "program-failed"
    if case.without_script:
        document = report(*words, "--strict", code=1)
        assert any(case.names in f["message"] for p in document["packages"] for f in p["findings"])
    if case.order:
        assert f"until then, import {case.order}" in advice(document, "import-order")


@pytest.mark.parametrize("case", [c for c in cases("watch") if c.values[0].cured])
def test_a_failing_run_is_cured_by_experiment(case, tmp_path):
    env, script = case.copy(tmp_path / "env"), script_of(case, tmp_path)
    document = report(
        "doctor", "--python", env, "--fix", "--script", script, timeout=1800, cwd=tmp_path
    )
    assert [run["outcome"] == "passed" for run in document["treatment"]["script"]] == [False, True]
    assert_passes(env, case.script, tmp_path)
    assert_undone(case, env, document["treatment"])


@pytest.mark.parametrize("case", [c for c in cases("watch") if c.values[0].workaround])
def test_where_no_edit_helps_a_workaround_is_seen_to_work(case, tmp_path):
    words = ("doctor", "--python", case.env(), "--script", script_of(case, tmp_path))
    document = report(*words, "--fix", "--dry-run", code=1, timeout=1800)
    seen = (each["text"] for each in document["packages"][0]["advice"])
    assert any(case.workaround in text and "passed" in text for text in seen)


@pytest.mark.parametrize("case", cases("healthy"))
def test_a_healthy_environment_gives_no_error(case, tmp_path):
    assert_passes(case.env(), case.script, tmp_path)
    assert len(terminal.render(report("doctor", "--python", case.env())).splitlines()) <= 12
    words = ("--script", script_of(case, tmp_path), "--fix", "--dry-run")
    document = report("doctor", "--python", case.env(), *words, timeout=1800, cwd=tmp_path)
    assert document["run"]["outcome"] == "passed" and not document["treatment"]["cures"]


def test_a_newer_release_beats_a_repair(tmp_path):
    env = tensorflow("2.21.0")
    site = install(download("sentencepiece==0.1.99"), tmp_path / "site", env)
    words, variables = ("doctor", "--python", env, "--search"), {"PYTHONPATH": str(site)}
    assert advice(report(*words, code=1, env=variables), "upgrade") == []  # it came from a file
    next(site.glob("*.dist-info/direct_url.json")).unlink()
    first = report(*words, code=1, env=variables)["packages"][0]["advice"][0]
    assert first["action"] == "upgrade" and "pip install sentencepiece==0." in first["text"]


def test_a_published_wheel_is_repaired_beside_a_requirement(tmp_path):
    case = CASES["highs-soname"]
    wheel = download("highspy==1.15.1", python=case.python)
    document = command.report(
        "fix", wheel, "--beside", "ortools==9.14.6206", "-w", tmp_path / "out"
    )
    site = install(document["wheels"][0]["output"], tmp_path / "site", case.env())
    assert_passes(
        case.env(), f"import sys; sys.path.insert(0, {str(site)!r})\n{case.script}", tmp_path
    )
