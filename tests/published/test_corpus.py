"""Published wheels on real TensorFlow, before and after."""

import pytest

from tests.support.command import findings, fix, refused, report
from tests.support.corpus import CASES
from tests.support.prose import assert_result_readable
from tests.support.tensorflow import MODES, assert_passes, run_script
from tests.support.wheels import install

HANG_SECONDS = 60  # several times what the slowest script takes


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=name, marks=[pytest.mark.corpus, *[pytest.mark.sample] * case.in_ci])
        for name, case in CASES.items()
    ],
)
def test_published_wheel(case, tmp_path):
    wheel, env = case.published(), case.env()
    before = install(wheel, tmp_path / "before", env)
    for mode in MODES:
        hangs = case.symptom == "<hung>" and mode in case.fails_in
        run = run_script(env, case.script, mode, before, timeout=HANG_SECONDS if hangs else 600)
        assert run.passed == (mode not in case.fails_in), f"{mode}: {run.output[-2000:]}"
        assert run.passed or case.symptom in run.output

    if case.expect == "refuse":
        errors = refused(wheel, env, tmp_path / "out")
        assert {error["code"] for error in errors} == {"version-mismatch"}
        assert any("tsl::mutex::mutex()" in error["message"] for error in errors)
        return
    if case.expect == "keep":
        report("check", wheel, "--tensorflow", env)
    fixed, result = fix(wheel, env, tmp_path / "out")
    assert_result_readable(result)
    actions = {action for change in result["changes"] for action in change["actions"]}
    assert ("share" in actions) == (case.expect == "share")
    assert case.expect == "keep" or case.expect in actions
    assert_passes(env, case.script, install(fixed, tmp_path / "after", env))

    again, second = fix(fixed, env, tmp_path / "again")
    assert again.read_bytes() == fixed.read_bytes()
    left = {f["evidence"][0] for f in findings(second) if f["severity"] != "info"}
    assert all("--strategy isolate withdraws them" in evidence for evidence in left)
