"""`--undo` restores everything that it says, or changes nothing."""

import errno
import os
import shutil

import pytest

from tests.install import killing
from tests.support import command
from tests.support import packages as p
from tests.support.cache import run
from tests.support.packages import Env
from tests.support.releases import SECOND, release
from tfrepair import TfrepairError


@pytest.fixture
def env(tmp_path):
    return Env.of(tmp_path / "env", *p.soname(tmp_path))


def cure_both(env):
    killing.cure(
        env, {f"{n}-1.0.dist-info": killing.every_kind_of_change(n) for n in ("one", "two")}
    )


DAMAGE = {"deleted": os.unlink, "emptied": lambda path: path.write_bytes(b"")}


@pytest.mark.parametrize("dry_run", [[], ["--dry-run"]])
@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("name", ["old0", "old1", "record", "changes.json"])
def test_a_damaged_journal_stops_it_before_any_change(name, damage, dry_run, env):
    """The damage is in what would be undone last: the earlier cure of the second package."""
    cure_both(env)
    killing.cure(env, {"two-1.0.dist-info": {"two/_ext.so": p.codec(1)}})
    DAMAGE[damage](env.site / "two-1.0.dist-info/tfrepair-undo/1" / name)
    cured = env.snapshot()
    with pytest.raises(TfrepairError, match=r"cannot restore two 1\.0, so nothing was"):
        env.doctor(undo=True, dry_run=bool(dry_run))
    assert env.snapshot() == cured


def test_the_error_is_one_line_and_the_cure_goes_on_working(env):
    env.doctor(fix=True)
    for file in env.site.glob("*/tfrepair-undo/1/old*"):
        file.unlink()
    done = command.tfrepair("doctor", "--python", env.folder, "--undo")
    command.assert_one_line_error(done, "the original of", "is missing", "reinstall")
    assert "restored" not in done.stdout and env.passes("one", "two")


def test_it_needs_no_space_and_no_moving_of_folders(env, monkeypatch):
    """overlayfs refuses to move a folder that an earlier layer of an image made."""
    original, replace = env.snapshot(), os.replace
    cure_both(env)

    def full(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def files_only(source, destination):
        if os.path.isdir(source):  # noqa: PTH112
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        replace(source, destination)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", files_only)
        patch.setattr(os, "mkdir", full)
        patch.setattr(shutil, "copyfileobj", full)
        killing.undo(env)
    assert env.snapshot() == original


def test_the_next_run_removes_the_hidden_files_of_a_killed_one(env):
    original = env.snapshot()
    for kind in ("part", "1"):
        (env.site / f".tfrepair-two-1.0.dist-info.{kind}").write_text("of an earlier installation")
    assert env.doctor(undo=True)["treatment"]["restored"] == [] and env.snapshot() == original


@pytest.mark.slow
@pytest.mark.parametrize("killed", [False, True])
def test_an_earlier_versions_cure_is_undone(killed, env, tmp_path):
    original = env.snapshot()
    (script := tmp_path / "smoke.py").write_text(
        p.script("one", "two") + "\nimport os; os.kill(os.getppid(), 9)" * killed
    )
    words = ("-m", "tfrepair", "doctor", "--python", env.folder, "--fix", "--script", script)
    run("sh", "-c", f'"$@"; test $? = {137 * killed}', "sh", release(SECOND), *words)
    assert env.passes("one", "two") and bool(env.doctor()["unfinished"]) == killed
    assert killed or env.doctor(strict=True)["packages"] == []
    assert env.doctor(undo=True)["treatment"]["restored"] and env.snapshot() == original
