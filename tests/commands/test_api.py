"""The Python API, the schema, and the command line's own behaviour."""

import json
import re
import sys

import pytest
from jsonschema import ValidationError

import tfrepair
from tests.support import command
from tests.support.cache import ROOT, run
from tests.support.fakes import colliding
from tests.support.mini import mini_tensorflow
from tests.support.schema import report, valid
from tfrepair.config import IGNORABLE


def test_the_api_returns_what_json_prints(tmp_path):
    wheel, target, out = colliding(tmp_path), mini_tensorflow().site, tmp_path / "out"
    printed = report("fix", wheel, "--tensorflow", target, "-w", out)
    assert tfrepair.fix(wheel, tensorflow=target, wheel_dir=out) == printed
    assert printed["wheels"][0]["status"] == "repaired"

    del printed["wheels"][0]["changes"][0]["before"]
    with pytest.raises(ValidationError):
        valid(printed)


def test_a_bad_wheel_is_a_result_and_a_bad_argument_an_exception(tmp_path):
    (tmp_path / "bad-1-py3-none-any.whl").write_text("not a zip")
    colliding(tmp_path)
    document = valid(tfrepair.check(str(tmp_path / "*.whl"), tensorflow=mini_tensorflow().site))
    assert [wheel["status"] for wheel in document["wheels"]] == ["failed", "warnings"]
    assert document["exit_code"] == 2
    with pytest.raises(tfrepair.TfrepairError, match="did you mean wheel_dir"):
        tfrepair.fix([], wheeldir="x")


def test_the_schema_command_prints_the_schema():
    assert json.loads(command.tfrepair("schema").stdout) == tfrepair.json_schema()


def test_help_imports_nothing_heavy_and_warns_that_verify_runs_code():
    done = command.tfrepair("verify", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))
    assert "click" in imported
    assert imported.isdisjoint(("numpy", "lief", "packaging", "tfrepair.api", "tfrepair.model"))
    assert "runs the wheel's code" in done.stdout


def test_a_plain_check_starts_no_program_and_opens_no_socket(tmp_path):
    script = f"""
import sys, tfrepair
def forbid(event, arguments):
    assert event not in ("subprocess.Popen", "socket.connect", "socket.getaddrinfo"), event
sys.addaudithook(forbid)
found = tfrepair.check({str(colliding(tmp_path))!r}, tensorflow={str(mini_tensorflow().site)!r})
print(found["wheels"][0]["status"], "lief" in sys.modules)
"""
    assert run(sys.executable, "-c", script).split() == ["warnings", "False"]


def test_every_finding_code_has_a_page_and_can_be_configured():
    source = "".join(file.read_text() for file in (ROOT / "src").rglob("*.py"))
    codes = set(
        re.findall(r'(?:Finding\(|Collision\(|_CODE =)\s*(?:\*\(\s*)?"([a-z0-9-]+)"', source)
    )
    failures = set(re.findall(r'\berror\(\s*"([a-z0-9-]+)"', source))
    # The cause of a run's failure cannot be ignored, unless it is also found without a run.
    assert codes <= {*IGNORABLE, "repair-refused"} <= codes | failures
    assert codes | failures == {page.stem for page in (ROOT / "docs/findings").glob("*-*.md")}


@pytest.mark.slow
def test_the_api_is_typed_for_its_callers(tmp_path):
    (tmp_path / "use.py").write_text(
        "import tfrepair\n"
        "code: int = tfrepair.check('a.whl', strict=True)['exit_code']\n"
        "tfrepair.fix('a.whl', strategy='hide')  # type: ignore[arg-type]\n"
        "tfrepair.diff('a.whl', 'b.whl')['wheels']  # type: ignore[typeddict-item]\n"
    )
    assert "Success" in run(sys.executable, "-m", "mypy", tmp_path / "use.py", cwd=ROOT)
