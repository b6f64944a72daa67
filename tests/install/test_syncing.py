"""A power cut keeps only what was synced, so nothing else may take the place of a file."""

import os
from pathlib import Path

import pytest

import tfrepair
from tests.install import killing
from tests.support import packages as p
from tests.support.mini import OP, faulty_op, mini_tensorflow
from tests.support.packages import Env


class Disk:
    """Follows which files are synced, and which folders have names that are not."""

    def __init__(self, patch):
        self.synced, self.pending, self.renamed = set(), set(), []
        fsync, replace = os.fsync, os.replace

        def syncing(descriptor):
            fsync(descriptor)
            status = os.fstat(descriptor)
            self.synced.add((status.st_ino, status.st_size))
            self.pending.discard(status.st_ino)

        def replacing(source, destination):
            status = Path(source).stat()
            is_safe = (status.st_ino, status.st_size) in self.synced and not self.pending
            replace(source, destination)
            self.renamed.append((Path(destination), is_safe))
            self.pending.add(Path(destination).parent.stat().st_ino)

        patch.setattr(os, "fsync", syncing)
        patch.setattr(os, "replace", replacing)


@pytest.fixture
def disk(monkeypatch):
    return Disk(monkeypatch)


def test_a_wheel(disk, tmp_path):
    mini = mini_tensorflow()
    wheel = mini.wheel(tmp_path, {OP: faulty_op()})
    tfrepair.fix(wheel, tensorflow=mini.site, wheel_dir=tmp_path / "out", jobs=1)
    output = tmp_path / "out" / wheel.name
    status = output.stat()
    assert output in dict(disk.renamed) and (status.st_ino, status.st_size) in disk.synced
    assert output.parent.stat().st_ino not in disk.pending


def test_a_cure(disk, tmp_path):
    env = Env.of(tmp_path / "env", *p.soname(tmp_path))
    killing.cure(env, {"two-1.0.dist-info": killing.every_kind_of_change("two")})
    for name in ("two/_ext.so", "two/added.so", "two-1.0.dist-info/RECORD"):
        assert {is_safe for path, is_safe in disk.renamed if path == env.site / name} == {True}
    assert not disk.pending
