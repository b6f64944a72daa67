"""Running the journal in a child that is killed before its nth write, as some user."""

import itertools
import os
import shutil
import signal
import sys
import traceback

import pytest

from tests.support import packages as p
from tfrepair.install import journal
from tfrepair.install.review import review

# Python announces each of these before it makes the system call.
_WRITES = {
    *("os.link", "os.symlink", "os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.utime"),
    *("os.chmod", "os.chown", "os.setxattr", "os.removexattr", "os.truncate", "fsync"),
}


def every_kind_of_change(name):
    """Replaces a file, removes one, and adds some to an old folder and to new ones."""
    return {
        f"{name}/_ext.so": p.codec(3),
        f"{name}/__init__.py": None,
        f"{name}/added.so": p.codec(4),
        f"{name}/new/er/first": p.codec(4),
        f"{name}/new/er/second": p.codec(4),
    }


def planned_cures(env, folder):
    """What `doctor --fix` writes there, as {dist-info's name: files}. It is undone again."""
    cures, real, numbers = {}, journal.apply, itertools.count()

    def apply(info, files):
        cures[info.name] = kept(files, folder / str(next(numbers)))
        return real(info, files)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(journal, "apply", apply)
        env.doctor(fix=True)
    env.doctor(undo=True)
    return cures


def kept(files, folder):
    """The same change, from copies of its files in `folder`."""
    folder.mkdir(parents=True)
    numbered = enumerate(files.items())
    return {m: new and shutil.copyfile(new, folder / str(n)) for n, (m, new) in numbered}


def cure(env, cures):
    for name, files in cures.items():
        assert journal.obstacle(env.site / name, files) is None
    for entry in [journal.apply(env.site / name, files) for name, files in cures.items()]:
        entry.complete()


def undo(env):
    journal.sweep([env.site])
    for verdict in review(journal.all_entries([env.site])):
        assert not verdict.overtaken_by
        verdict.entry.undo()


def in_child(work, user=None, killed_at=None):
    """Return whether a child that does `work` lived to end it. `user` is (uid, gid, *groups)."""
    b"".decode("utf-8-sig"), "".encode("utf-8-sig")  # that user may be unable to import it
    if not (child := os.fork()):
        try:
            if user:
                os.setgroups(user[2:])
                os.setgid(user[1])
                os.setuid(user[0])
            os.umask(0o077)  # which must not show in the package
            _kill_at(killed_at)
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc(file=sys.__stderr__)
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code == 0


def _kill_at(step):
    counter, fsync = itertools.count(), os.fsync

    def hook(event, arguments):
        if event in _WRITES or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)):
            if next(counter) == step:
                os.kill(os.getpid(), signal.SIGKILL)

    os.fsync = lambda descriptor: (sys.audit("fsync"), fsync(descriptor))
    sys.addaudithook(hook)
