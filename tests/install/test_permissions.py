"""Whoever could use, upgrade or remove a package before a cure still can."""

import os
import struct

import pytest

from tests.install import killing
from tests.install.installers import NOBODY, ROOT, give, open_folder
from tests.support import packages as p
from tests.support.cache import run
from tests.support.packages import Env
from tfrepair.install import journal

APP = 4242  # a group
INFO = "two-1.0.dist-info"


@pytest.fixture
def env():
    with open_folder() as folder:
        yield Env.of(folder / "env", *p.soname(folder))


def access(env):
    """The different ways in which files, and folders, are owned and open."""
    paths = [path for path in env.site.rglob("*") if "__pycache__" not in path.parts]
    return {
        (s.st_mode, s.st_uid, s.st_gid, *(os.getxattr(path, name) for name in os.listxattr(path)))
        for path in paths
        for s in [path.stat()]
    }


def change(env):
    return {INFO: killing.kept(killing.every_kind_of_change("two"), env.folder.parent / "new")}


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize(
    ("owner", "mode", "user"),
    [
        ((0, APP), "u=rwX,g=rX,o=", ROOT),
        (NOBODY, "u=rwX,go=rX", ROOT),
        (NOBODY, "a=rX", ROOT),
        ((NOBODY[0], APP), "ug=rwX,o=", (*NOBODY, APP)),
        ((NOBODY[0], APP), "u=rwX,g=rXs,o=", NOBODY),  # the folders hand on a group it is not in
    ],
)
def test_all_that_a_cure_writes_is_like_the_package(owner, mode, user, links, env, monkeypatch):
    give(env.folder, owner)
    run("chmod", "-R", mode, env.site)
    run("find", env.site, "-type", "f", "-exec", "chmod", "g-s", "{}", "+")
    if not links:
        monkeypatch.setattr(os, "link", lambda *_, **__: os.mkdir("/"))  # noqa: PTH102
    before, files, cures = access(env), env.snapshot(), change(env)
    killing.in_child(lambda: killing.cure(env, cures), user)
    assert access(env) == before and env.snapshot() != files
    killing.in_child(lambda: killing.undo(env), user)
    assert access(env) == before and env.snapshot() == files


def test_doctor_as_root_keeps_the_owner(env):
    give(env.folder, (NOBODY[0], APP))
    run("chmod", "-R", "o=", env.site)
    before = access(env)
    assert env.doctor(fix=True)["treatment"]["cures"] and access(env) == before


def test_an_access_list_is_kept(env):
    # The kernel's form of u::rwx,u:nobody:r-x,g::---,m::r-x,o::---
    rules = ((1, 7, -1), (2, 5, NOBODY[0]), (4, 0, -1), (16, 5, -1), (32, 0, -1))
    listed = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *rule) for rule in rules)
    for path in env.site.rglob("*"):
        os.setxattr(path, "system.posix_acl_access", listed)
    before = access(env)
    killing.cure(env, change(env))
    assert access(env) == before


@pytest.mark.parametrize(("owner", "lost"), [(ROOT, "owner"), ((NOBODY[0], APP), "group")])
def test_a_user_who_cannot_keep_them_is_refused(owner, lost, env):
    give(env.folder, owner)
    run("chmod", "-R", "a+rwX", env.site)

    def ask():
        assert f"would lose its {lost}" in journal.obstacle(env.site / INFO, ["two/_ext.so"])

    killing.in_child(ask, NOBODY)
