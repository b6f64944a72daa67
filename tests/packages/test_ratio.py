"""PyPI refuses a zip of over 64 MiB unpacked that packs better than 50 to 1."""

import random
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.cache import run
from tests.support.command import fix
from tests.support.mini import OP, faulty_op, mini_tensorflow
from tests.support.wheels import install, make_wheel, members
from tfrepair.packages.wheel.archive import open_wheel
from tfrepair.packages.wheel.writer import pack, write_wheel

MIB = 1 << 20


def ratio(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return sum(entry.file_size for entry in archive.infolist()) / wheel.stat().st_size


def rewritten(folder, others, changes):
    wheel = open_wheel(make_wheel(folder / "in", others))
    packed = {name: pack(data, folder / f"{n}.z") for n, (name, data) in enumerate(changes.items())}
    with (folder / wheel.path.name).open("wb") as output:
        write_wheel(wheel, output, packed, [], folder)
    assert members(folder / wheel.path.name).items() >= (others | changes).items()
    return wheel.path, folder / wheel.path.name


def test_a_blanked_library_is_packed_just_loosely_enough(tmp_path):
    library = random.Random(0).randbytes(MIB // 2) + b"\xcc" * 70 * MIB
    given, written = rewritten(tmp_path, {"demo/data": bytes(MIB)}, {"demo/code": library})
    assert 45 < ratio(written) <= 50
    before, after = (open_wheel(wheel).members["demo/data"] for wheel in (given, written))
    assert before.stored() == after.stored()
    assert open_wheel(written).members["demo/code"].read() == library
    run("unzip", "-t", written)
    assert (
        install(written, tmp_path / "site", Path(sys.prefix)) / "demo/code"
    ).read_bytes() == library


def test_many_small_members(tmp_path):
    _, written = rewritten(tmp_path, {f"demo/{n}": bytes(MIB // 2) for n in range(140)}, {})
    assert 45 < ratio(written) <= 50


def test_a_small_wheel_packs_as_well_as_it_can(tmp_path):
    assert ratio(rewritten(tmp_path, {}, {"demo/code": bytes(63 * MIB)})[1]) > 500


@pytest.mark.parametrize("is_faulty", [True, False])
def test_fix_writes_none_that_is_refused(is_faulty, tmp_path):
    mini = mini_tensorflow()
    files = {"demo/data": bytes(65 * MIB), **({OP: faulty_op()} if is_faulty else {})}
    once, _ = fix(mini.wheel(tmp_path, files), mini.site, tmp_path / "once")
    twice, _ = fix(once, mini.site, tmp_path / "twice")
    assert ratio(once) <= 50 and twice.read_bytes() == once.read_bytes()
