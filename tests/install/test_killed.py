"""Wherever a cure or its undoing is killed, the package can be removed, upgraded and restored."""

import itertools
import shutil

import pytest

from tests.install import killing
from tests.install.installers import (
    NOBODY,
    ROOT,
    Micromamba,
    Pip,
    SystemEnv,
    Uv,
    give,
    open_folder,
)
from tests.support import packages as p
from tests.support.cache import run

USERS = {"root": ROOT, "nobody": NOBODY}


class Scene:
    """An environment that `installers` filled, each with its packages, and that can be reset."""

    def __init__(self, folder, user, wheels, installers):
        self.folder, self.user, self.env = folder, user, SystemEnv.of(folder / "env")
        give(self.env.folder, user)
        self.tools = {
            kind(folder / kind.__name__, self.env, user, wheels): names
            for kind, names in installers.items()
        }
        self.install("2.0")
        self.upgraded = self.visible()
        self.remove()
        self.install("1.0")
        self.original = self.state()

    def install(self, version):
        for tool, names in self.tools.items():
            tool.install(version, *names)

    def remove(self):
        for tool, names in self.tools.items():
            tool.remove(*names)

    def state(self):
        """Everything in site-packages, with its content, mode and owner."""
        site = self.env.site
        return {
            name: (content, status.st_mode, status.st_uid, status.st_gid)
            for name, content in self.env.snapshot().items()
            for status in [(site / name).stat()]
        }

    def visible(self):
        """The names that belong to the packages."""
        return {name for name in self.state() if name.startswith(("one", "two"))}

    def save(self, name):
        run("cp", "-a", self.env.folder, self.folder / name)

    def load(self, name):
        shutil.rmtree(self.env.folder)
        run("cp", "-a", self.folder / name, self.env.folder)

    def killed(self, work, start):
        """Yield a saved copy of each different state in which a kill leaves `work`."""
        seen = []
        for step in itertools.count():
            self.load(start)
            ended = killing.in_child(work, self.user, step)
            state = self.state()
            self.save(name := f"{start}-{step}")
            killing.in_child(lambda: killing.undo(self.env), self.user)
            assert self.state() == self.original, name
            # Installers do not look at the hidden files.
            if (shown := {k: v for k, v in state.items() if not k.startswith(".")}) not in seen:
                seen.append(shown)
                yield name
            if ended:
                return

    def assert_survives(self, cures, every=1):
        """The installers get one in `every` states."""
        self.save("installed")
        killing.in_child(lambda: killing.cure(self.env, cures), self.user)
        self.save("cured")
        names = [
            *self.killed(lambda: killing.cure(self.env, cures), "installed"),
            *self.killed(lambda: killing.undo(self.env), "cured"),
        ]
        assert cures and len(names) > 10 * len(cures)
        for name in names[1::every]:
            self.load(name)
            self.remove()
            assert self.visible() == set(), name
            self.install("1.0")
            killing.in_child(lambda: killing.undo(self.env), self.user)
            assert self.state().keys() == self.original.keys(), name
            self.load(name)
            self.install("2.0")
            assert self.visible() == self.upgraded, name


def cases(*in_ci):
    """Each installer with each user. `make test` runs these, with so many states to one tried."""
    whole = itertools.product((Pip, Uv), USERS, [1])
    return [
        pytest.param(*case, marks=pytest.mark.slow if case in in_ci else pytest.mark.corpus)
        for case in dict.fromkeys([*in_ci, *whole])
    ]


@pytest.mark.parametrize(("tool", "user", "every"), cases((Uv, "nobody", 1), (Pip, "root", 20)))
def test_every_kind_of_change(tool, user, every):
    with open_folder() as folder:
        scene = Scene(folder, USERS[user], p.soname(folder), {tool: ["two"]})
        files = killing.kept(killing.every_kind_of_change("two"), folder / "new")
        scene.assert_survives({"two-1.0.dist-info": files}, every)


@pytest.mark.parametrize(("tool", "user", "every"), cases((Uv, "root", 8), (Pip, "nobody", 40)))
def test_the_cure_of_a_collision(tool, user, every):
    with open_folder() as folder:
        scene = Scene(folder, USERS[user], p.soname(folder), {tool: ["one", "two"]})
        scene.assert_survives(killing.planned_cures(scene.env, folder / "new"), every)


@pytest.mark.parametrize(
    ("theirs", "ours", "user", "every"),
    [
        pytest.param("one", "two", "root", 10, marks=pytest.mark.slow),
        pytest.param("two", "one", "nobody", 10, marks=pytest.mark.slow),
        pytest.param("one", "two", "nobody", 1, marks=pytest.mark.corpus),
        pytest.param("two", "one", "root", 1, marks=pytest.mark.corpus),
    ],
)
def test_a_collision_with_a_conda_package(theirs, ours, user, every):
    with open_folder() as folder:
        scene = Scene(folder, USERS[user], p.unique(folder), {Micromamba: [theirs], Uv: [ours]})
        cures = killing.planned_cures(scene.env, folder / "new")
        assert list(cures) == [f"{ours}-1.0.dist-info"]
        scene.assert_survives(cures, every)
