"""`diff` of any two wheels."""

import pytest

import tfrepair
from tests.support import command
from tests.support.cache import download
from tests.support.command import assert_one_line_error
from tests.support.fakes import EMBEDS_PROTOBUF, colliding, library, release_wheel
from tests.support.mini import FRAMEWORK, OP, mini_tensorflow
from tests.support.schema import report, valid
from tests.support.wheels import make_wheel
from tfrepair.report import terminal


def test_a_wheel_against_its_repair(tmp_path):
    wheel = make_wheel(tmp_path, {OP: library('static OpDefBuilder op("A");'), "demo/a.py": ""})
    fixed = tfrepair.fix(wheel, tensorflow=mini_tensorflow().site, wheel_dir=tmp_path / "out")
    document = report("diff", wheel, fixed["wheels"][0]["output"])
    assert {file["path"]: file["status"] for file in document["files"]} == {
        OP: "changed",
        "demo-1.0.dist-info/RECORD": "changed",
        "demo-1.0.dist-info/tfrepair.json": "added",
    }
    (changed,) = document["libraries"]
    assert changed["needed"] == {"added": [FRAMEWORK], "removed": []}
    assert changed["rpaths"] == {"added": ["$ORIGIN/../../tensorflow"], "removed": []}
    assert f"needed + {FRAMEWORK}" in terminal.render(document)


def test_symbols_by_component_across_a_bundlers_rename(tmp_path):
    old = colliding(tmp_path / "old", "demo.libs/libx-0123abcd.so", requires=["tensorflow"])
    text = 'namespace absl { int Now() { return IsRegistered("x"); } }'
    files = {"demo.libs/libx-89abcdef.so": library(text)}
    new = make_wheel(tmp_path, files, tag="py3-none-linux_x86_64", requires=["tensorflow<3"])
    document = valid(tfrepair.diff(old, new))
    (changed,) = document["libraries"]
    assert changed["exports"]["abseil"] == {"added": ["_ZN4absl3NowEv"], "removed": []}
    assert "_ZN6google8protobuf8internal6NextIdEv" in changed["exports"]["protobuf"]["removed"]
    assert changed["imports"]["tensorflow-core"]["added"] == ["_ZN10tensorflow12IsRegisteredEPKc"]
    assert document["requirements"] == {"added": ["tensorflow<3"], "removed": ["tensorflow"]}
    assert document["tags"]["added"] == ["py3-none-linux_x86_64"]
    assert document["files"][-1]["new_size"] == library(text).stat().st_size


def test_two_versions_pair_their_metadata_and_list_whole_libraries(tmp_path):
    old = release_wheel(tmp_path, "1.0", files={"a.so": library(EMBEDS_PROTOBUF), "same.py": ""})
    new = release_wheel(tmp_path, "2.0", files={"same.py": ""})
    document = valid(tfrepair.diff(old, new))
    assert [(file["path"].rpartition("/")[2], file["status"]) for file in document["files"]] == [
        ("a.so", "removed"),
        ("METADATA", "changed"),
        ("RECORD", "changed"),
    ]
    assert document["libraries"][0]["after"] is None
    assert "the contents are the same" in terminal.render(tfrepair.diff(old, old))


def test_a_damaged_wheel_is_named(tmp_path):
    bad = tmp_path / "bad-1-py3-none-any.whl"
    bad.write_text("not a zip")
    assert_one_line_error(command.tfrepair("diff", colliding(tmp_path), bad), bad.name, "not a zip")


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["macosx_12_0_arm64", "win_amd64"])
def test_published_wheels_of_other_systems(platform):
    old, new = (download(f"sentencepiece=={v}", (platform,)) for v in ("0.2.0", "0.2.1"))
    (changed,) = report("diff", old, new)["libraries"]
    assert changed["before"] and changed["after"] and changed["imports"]
