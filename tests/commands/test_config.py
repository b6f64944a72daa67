"""[tool.tfrepair], TFREPAIR_* and the options, and which of them wins."""

from pathlib import Path
from typing import get_type_hints

import pytest

import tfrepair
from tests.support import command
from tests.support.cache import ROOT
from tests.support.command import assert_one_line_error, codes
from tests.support.fakes import colliding
from tests.support.mini import mini_tensorflow
from tests.support.schema import report
from tfrepair.config import Settings, from_file, from_variables

NEXT_ID = "_ZN6google8protobuf8internal6NextIdEv"


def project(folder, text):
    (folder / "pyproject.toml").write_text(f"[tool.tfrepair]\n{text}\n")
    return folder / "pyproject.toml"


def test_an_option_beats_a_variable_which_beats_the_file(tmp_path):
    (tmp_path / "tf").symlink_to(mini_tensorflow().site)
    project(tmp_path, 'tensorflow = ["tf"]\nwheel-dir = "from-file"')
    wheel = colliding(tmp_path / "dist")

    def folder(*arguments, **env):
        result = report("fix", wheel, *arguments, cwd=wheel.parent, env=env)["wheels"][0]
        return (wheel.parent / result["output"]).parent

    assert folder() == tmp_path / "from-file"
    assert folder(TFREPAIR_WHEEL_DIR="variable") == wheel.parent / "variable"
    assert folder("-w", "option", TFREPAIR_WHEEL_DIR="variable") == wheel.parent / "option"


@pytest.mark.parametrize(
    ("text", "status", "is_left"),
    [
        ("", "repaired", False),
        ('ignore = ["exposed-copy:_native.*"]', "unchanged", True),
        ('ignore = ["exposed-copy:another.so"]', "repaired", False),
        # Sharing is refused for a wheel that does not use TensorFlow, which shows who asked for it.
        ('components = { protobuf = "share" }', "refused", True),
        ('components = { abseil = "share" }', "repaired", False),
        ('libraries = { "demo/*.so" = "share" }', "refused", True),
        ('strategy = "share"\nlibraries = { "_native.so" = "isolate" }', "repaired", False),
    ],
)
def test_the_policy_reaches_the_repair(text, status, is_left, tmp_path):
    result = tfrepair.fix(
        colliding(tmp_path),
        tensorflow=mini_tensorflow(mode="global").site,
        config=project(tmp_path, text),
        dry_run=True,
    )["wheels"][0]
    assert result["status"] == status, codes(result, "remaining")
    assert is_left == all(NEXT_ID not in change["protected"] for change in result["changes"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('stratgy = "auto"', "unknown setting stratgy; did you mean strategy?"),
        ('wheel_dir = "x"', "did you mean wheel-dir?"),
        ('targets = ["x"]', "did you mean tensorflow?"),
        ("zzz = 1", "choose from add-path, beside, "),
        ('strategy = "isolated"', "strategy cannot be isolated; did you mean isolate?"),
        ('components = { protobuff = "share" }', "did you mean protobuf?"),
        ('libraries = { op.so = "share" }', "put quotes around a name with a dot"),
        ('ignore = ["loose_pin"]', "did you mean loose-pin?"),
        ('ignore = ["repair-refused"]', "ignore cannot be repair-refused"),
        ("jobs = 0", "jobs must be a whole number of at least 1"),
        ("jobs = true", "jobs must be a whole number"),
        ("timeout = nan", "timeout must be a number"),
        ('strip = "perhaps"', "must be true or false"),
        ("tensorflow = 2.19", "tensorflow must be text"),
        ("keep = [", "not valid TOML"),
    ],
)
def test_a_mistake_is_named_with_its_cure(text, words, tmp_path):
    with pytest.raises(tfrepair.TfrepairError, match=r"pyproject\.toml") as caught:
        from_file(project(tmp_path, text))
    assert words in str(caught.value)


def test_a_mistake_is_one_line_and_exit_2(tmp_path):
    done = command.tfrepair("check", "x.whl", env={"TFREPAIR_JOBS": "many"})
    assert_one_line_error(done, "TFREPAIR_JOBS must be a whole number")
    done = command.tfrepair("check", "x.whl", "--config", tmp_path / "absent.toml")
    assert_one_line_error(done, "absent.toml")


def test_variables_hold_lists_tables_and_numbers():
    assert from_variables(
        {
            "TFREPAIR_TENSORFLOW": r"tensorflow>=2.18,<2.19; C:\My Envs\tf",
            "TFREPAIR_LIBRARIES": "_a.so=share\n _b.so = isolate",
            "TFREPAIR_BUNDLE": "False",
            "TFREPAIR_JOBS": "3",
            "TFREPAIR_PLAT": "",
            "TFREPAIR_CACHE_DIR": "x",
        }
    ) == {
        "tensorflow": ["tensorflow>=2.18,<2.19", r"C:\My Envs\tf"],
        "libraries": {"_a.so": "share", "_b.so": "isolate"},
        "bundle": False,
        "jobs": 3,
    }


def test_a_file_from_a_windows_editor(tmp_path):
    file = tmp_path / "pyproject.toml"
    text = '[tool.tfrepair]\r\nscript = "é.py"\r\n'
    file.write_bytes(text.encode("utf-8-sig"))
    assert Path(from_file(file)["script"]) == tmp_path / "é.py"
    file.write_bytes(text.encode("utf-16"))
    with pytest.raises(tfrepair.TfrepairError, match="not UTF-8"):
        from_file(file)


def test_the_manual_has_every_setting():
    manual = (ROOT / "docs/configuration.md").read_text()
    assert [k for k in get_type_hints(Settings) if f"`{k.replace('_', '-')}`" not in manual] == []
