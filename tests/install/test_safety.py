"""Nothing is lost to `doctor --fix`, whatever happens to it."""

import errno
import fcntl
import itertools
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import tfrepair
from tests.install.killing import every_kind_of_change
from tests.support import command
from tests.support import packages as p
from tests.support.cache import run, uv
from tests.support.packages import Env, package
from tfrepair.commands.doctor import environment
from tfrepair.install import journal


@pytest.fixture
def env(tmp_path):
    return Env.of(tmp_path / "env", *p.soname(tmp_path))


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_shared_file_is_not_written_through(link, env, tmp_path):
    store = Env(shutil.copytree(env.folder, tmp_path / "store", symlinks=True))
    for name in (name for name, content in env.snapshot().items() if content):
        (env.site / name).unlink()
        link(store.site / name, env.site / name)
    original = store.snapshot()
    assert env.doctor(fix=True)["exit_code"] == 0 and env.passes("one", "two")
    assert store.snapshot() == original
    env.doctor(undo=True)
    assert all((env.site / name).samefile(store.site / name) for name in original if original[name])


def test_a_linked_folder_is_left_for_the_other_side(tmp_path):
    env = Env.of(tmp_path / "env", *p.unique(tmp_path))
    for name, other in (("one", "two"), ("two", None)):
        (env.site / name).rename(tmp_path / name)
        (env.site / name).symlink_to(tmp_path / name)
        treatment = env.doctor(fix=True, dry_run=True)["treatment"]
        assert [cure["name"] for cure in treatment["cures"]] == [other] * bool(other)
    assert "symbolic link" in treatment["left"][0]["reason"]


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_installers_behave_as_before(installer, tmp_path):
    env = Env.of(tmp_path / "env")
    uv("pip", "install", "--no-cache", "--python", env.python, *p.soname(tmp_path))

    def tool(verb, *words):
        if installer == "uv":
            return uv("pip", verb, "--python", env.python, *words)
        yes = ["-y"] * (verb == "uninstall")
        return run(sys.executable, "-m", "pip", "--python", env.python, verb, *yes, *words)

    before = tool("freeze"), tool("check")
    assert env.doctor(fix=True)["treatment"]["cures"]
    assert (tool("freeze"), tool("check")) == before
    tool("uninstall", "one", "two")
    assert env.snapshot() == {}


@pytest.mark.parametrize("how", ["upgraded", "overwritten"])
def test_undo_leaves_a_package_that_was_replaced(how, env, tmp_path):
    cures = env.doctor(fix=True)["treatment"]["cures"]
    for cure in cures:
        if how == "upgraded":
            wheel = package(tmp_path / "new", cure["name"], p.codec(1))
            uv("pip", "install", "--no-cache", "--reinstall", "--python", env.python, wheel)
        else:
            (env.site / cure["files"][0]).write_bytes(p.codec(1).read_bytes())
    newer, treatment = env.snapshot(), env.doctor(undo=True)["treatment"]
    assert env.snapshot() == newer and treatment["restored"] == []
    assert cures and len(treatment["left"]) == len(cures) * (how == "overwritten")


def test_two_cures_of_one_package_are_both_undone(tmp_path):
    env = Env.of(tmp_path / "env", package(tmp_path, "two", p.codec(2)))
    original = env.snapshot()
    for release in (3, 4):
        files = {"two/_ext.so": p.codec(release), f"two/new{release}.so": p.codec(1)}
        journal.apply(env.site / "two-1.0.dist-info", files).complete()
        env.assert_true_records()
    assert len(env.doctor(undo=True, dry_run=True)["treatment"]["restored"]) == 2
    env.doctor(undo=True)
    assert env.snapshot() == original


def test_a_cure_makes_the_folders_that_it_needs(env):
    info, original = env.site / "two-1.0.dist-info", env.snapshot()
    files = {"two/new/er/added": p.codec(1)}
    assert journal.obstacle(info, files) is None
    assert "not a folder" in journal.obstacle(info, ["two/_ext.so/er/added"])
    entry = journal.apply(info, files)
    entry.complete()
    env.assert_true_records()
    (env.site / "two/new/mine").touch()
    entry.undo()
    assert env.snapshot().keys() - original.keys() == {"two/new", "two/new/mine"}


CHANGES = ("link", "replace", "unlink", "mkdir", "rmdir", "fsync", "chmod", "utime")


def failing_at(step, fail, patch):
    """Make the `step`th change of the file system call `fail` first."""
    counter = itertools.count()

    def counted(real):
        def call(*arguments, **options):
            if next(counter) == step:
                fail()
            return real(*arguments, **options)

        return call

    for name in CHANGES:
        patch(os, name, counted(getattr(os, name)))


def test_a_full_disk_at_every_step_changes_nothing(env, monkeypatch):
    def fail():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    original, errors = env.snapshot(), 0
    files = every_kind_of_change("two")
    for step in range(100):
        with monkeypatch.context() as patch:
            failing_at(step, fail, patch.setattr)
            try:
                entry = journal.apply(env.site / "two-1.0.dist-info", files)
            except tfrepair.TfrepairError as error:
                assert "No space left" in str(error)
                entry, errors = None, errors + 1
        if entry:
            entry.undo()
        assert env.snapshot() == original, step
    assert errors > 8 and entry


def test_the_next_run_completes_what_a_kill_left(env, tmp_path):
    """The script kills the doctor while the new files are in place, and not yet known to help."""
    script = tmp_path / "kill.py"
    script.write_text(
        f"{p.script('one', 'two')}\nimport os\n"
        f"if one.__file__.startswith({str(env.site)!r}): os.kill(int(os.environ['DOCTOR']), 9)"
    )
    words = [sys.executable, "-m", "tfrepair", "doctor", "--python", env.folder, "--fix"]
    shell = ["sh", "-c", 'DOCTOR=$$ exec "$@"', "sh", *words, "--script", script]
    assert subprocess.run(shell, capture_output=True).returncode == -9
    document = env.doctor()
    assert document["unfinished"] and document["exit_code"] == 1
    document = env.doctor(fix=True)
    assert len(document["treatment"]["restored"]) == len(document["treatment"]["cures"]) > 0
    assert document["exit_code"] == 0 and env.passes("one", "two")
    env.assert_true_records()


@pytest.mark.parametrize(
    ("ending", "after"), [("", "passed"), ("assert False", "error"), ("while True: 0", "hang")]
)
def test_a_repair_stays_only_if_the_script_passes(ending, after, env, tmp_path):
    (script := tmp_path / "smoke.py").write_text(f"{p.script('one', 'two')}\n{ending}")
    limit = 2 if after == "hang" else 300
    original, document = env.snapshot(), env.doctor(fix=True, script=script, timeout=limit)
    treatment, failed = document["treatment"], after != "passed"
    assert [run["outcome"] for run in treatment["script"]][1:] == [after]
    assert treatment["script"][0]["outcome"] != "passed"
    assert treatment["rolled_back"] == document["exit_code"] == failed
    assert (env.snapshot() == original) == failed


def test_the_script_of_the_settings_is_not_run(env, tmp_path):
    (tmp_path / "smoke.py").write_text("assert False")
    (tmp_path / "pyproject.toml").write_text('[tool.tfrepair]\nscript = "smoke.py"')
    document = command.report("doctor", "--python", env.folder, "--fix", cwd=tmp_path)
    assert document["treatment"]["script"] == []


def test_a_second_run_waits_for_the_first(env):
    original, held = env.snapshot(), os.open(env.site, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    words = [sys.executable, "-m", "tfrepair", "doctor", "--python", env.folder, "--fix"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen(words, **options) for _ in range(2)]
    assert all(run.stderr.readline().startswith("waiting for another") for run in runs)
    assert env.snapshot() == original
    os.close(held)
    outputs = [run.communicate()[0] for run in runs]
    assert sorted("nothing changed" in text for text in outputs) == [False, True]
    env.assert_true_records()


def test_an_externally_managed_python_is_refused(env, tmp_path, monkeypatch):
    (library := tmp_path / "usr/lib/python3.11").mkdir(parents=True)
    (library / "EXTERNALLY-MANAGED").touch()
    site = shutil.copytree(env.site, tmp_path / "usr/lib/python3/dist-packages")
    done = command.tfrepair("doctor", "--python", site, "--fix")
    command.assert_one_line_error(done, "externally managed", "--break-system-packages")
    assert p.advice(tfrepair.doctor(site), "repair")[0].endswith("--break-system-packages")
    assert tfrepair.doctor(site, fix=True, break_system_packages=True)["exit_code"] == 0

    # A virtual environment of such a Python is the user's own.
    real = environment.describe_interpreter(env.folder)
    based = replace(real, paths=[str(library), *real.paths])
    monkeypatch.setattr(environment, "describe_interpreter", lambda _: based)
    assert env.doctor(fix=True)["exit_code"] == 0


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["--fix", "--undo"], "exclude each other"),
        (["--dry-run"], "only with --fix"),
        (["--error", "x", "--fix"], "exclude each other"),
        (["--undo", "--", "python"], "exclude each other"),
        (["--fix", "--script", "absent.py"], "no such file"),
    ],
)
def test_options_that_do_not_go_together(words, error):
    command.assert_one_line_error(command.tfrepair("doctor", *words), error)
