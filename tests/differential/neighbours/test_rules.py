"""The rules must catch harm that is done on purpose."""

import sys
from dataclasses import replace

import pytest

from tests.differential.neighbours import building, rules
from tests.differential.neighbours.designs import Design, User
from tests.differential.neighbours.running import PRELUDE, Installed, observe
from tests.support.host import host

PLAIN = Design(
    *("wheel0", "codec"),
    release=1,
    home="plain",
    binding="exported",
    preload="",
    lookup="",
    users=(User("ext", "linked", ("CODEC",)),),
    bundled_helper=False,
    op=False,
    older=False,
    messages=False,
    linker="bfd",
    flags=(),
    platform="manylinux_2_28_x86_64",
)


@pytest.fixture(scope="module")
def load():
    with host(sys.executable, "-I", "-S", prelude=PRELUDE) as run:
        yield lambda *order: observe(run, order, building.tensorflow("global"))


def installed(folder, report=None, **changes):
    design = replace(PLAIN, **changes)
    wheel = building.wheel(design, folder)
    return Installed.of(design, wheel, folder / design.name, building.tensorflow("global"), report)


def test_a_library_that_changes_under_a_shared_name_harms_its_neighbour(load, tmp_path):
    first, second = installed(tmp_path), installed(tmp_path, name="wheel1")
    changed = installed(tmp_path / "changed", release=2)

    def harm(*wheels):
        alone = [load(wheel) for wheel in wheels]
        return dict(rules.worse(lambda: load(first, second), load(*wheels), wheels, alone, set()))

    assert harm(changed, second)["release fails"].startswith("wheel1 ext.release")
    assert not harm(first, second)


def test_a_promise_that_the_loader_does_not_keep_is_found(load, tmp_path):
    promises = {"hidden": ["deflateNext"], "protected": [], "renamed": {}, "shared": ["codec_call"]}
    report = {"changes": [{"library": "_ext.so", **promises}]}
    wheel = installed(tmp_path, report)
    assert dict(rules.unplanned(load("global", wheel), wheel, None)) == {
        "an isolated symbol reaches TensorFlow": "wheel0 _ext deflateNext",
        "a shared symbol misses TensorFlow": "wheel0 _ext codec_call: wheel0",
    }
