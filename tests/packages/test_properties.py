"""Seeded property tests of the container and of the ELF reader and editor."""

import io
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import lief
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.mini import OP, embedding_op, faulty_op, mini_tensorflow
from tests.support.toolchain import Toolchain
from tests.support.wheels import members, wheel_files, write_zip
from tfrepair.commands import run
from tfrepair.commands.common import tasks
from tfrepair.commands.common.results import Options
from tfrepair.diagnose.case import Facts
from tfrepair.formats import elf
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.sources import open_source
from tfrepair.hosts.target import Target
from tfrepair.model import Platform, Policy
from tfrepair.packages.wheel.archive import open_wheel
from tfrepair.packages.wheel.writer import pack, write_wheel
from tfrepair.repair.plan import diagnose
from tfrepair.support.errors import InputError
from tfrepair.support.progress import quiet

NAME = "demo-1.0-py3-none-manylinux_2_28_x86_64.whl"
LINUX = Platform("elf", "x86_64")
names = st.text('abé模 ,"_-', min_size=1, max_size=8).map("demo/data/{}".format)
contents = st.dictionaries(names, st.binary(max_size=300), max_size=6)
methods = st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
# The tables that a reader trusts are at the two ends of a file.
mutations = st.lists(
    st.tuples(st.integers(-12_000, 12_000), st.sampled_from([0, 1, 0x7F, 0x80, 0xFF])),
    min_size=1,
    max_size=12,
)


def seeded(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def mutated(data, changes):
    data = bytearray(data)
    for place, value in changes:
        data[place % len(data)] = value
    return bytes(data)


def stored_bytes(path, name):
    return b"".join(open_wheel(path).members[name].packed())


@seeded(60)
@given(contents, contents, methods)
def test_written_wheel_reads_back(original, changes, method):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wheel = open_wheel(write_zip(folder / NAME, wheel_files(original), method))
        packed = {n: pack(data, folder / f"{i}.z") for i, (n, data) in enumerate(changes.items())}
        output = io.BytesIO()
        write_wheel(wheel, output, packed, [], folder)
        (folder / NAME).write_bytes(output.getvalue())
        assert members(folder / NAME).items() >= (original | changes).items()
        for member in open_wheel(folder / NAME).members.values():
            member.verify()


@pytest.mark.slow
@seeded(12)
@given(contents, methods)
def test_fixing_twice_changes_nothing_and_other_members_stay(others, method):
    with tempfile.TemporaryDirectory() as name:
        folder, target = Path(name), (str(mini_tensorflow().site),)
        wheel = write_zip(folder / NAME, wheel_files({OP: faulty_op(), **others}), method)
        (once,) = run.fix([wheel], Options(target, wheel_dir=folder / "once"))
        (twice,) = run.fix([once.output], Options(target, wheel_dir=folder / "twice"))
        assert once.changes and not twice.changes
        assert twice.output.read_bytes() == once.output.read_bytes()
        for member in others:
            assert stored_bytes(once.output, member) == stored_bytes(wheel, member)


@seeded(300)
@given(mutations)
def test_damaged_zip_is_rejected_or_reads_the_same(changes):
    files = wheel_files({"demo/a.py": "a = 1\n" * 50, "demo/b": ""})
    with tempfile.TemporaryDirectory() as name, suppress(InputError):
        path = write_zip(Path(name, NAME), files)
        path.write_bytes(mutated(path.read_bytes(), changes[:2]))
        assert {n: member.read() for n, member in open_wheel(path).members.items()} == files


@pytest.mark.slow
@seeded(400)
@given(mutations)
def test_damaged_library_gives_only_our_own_errors(changes):
    target = Target.load(open_source(mini_tensorflow().site), LINUX, "", quiet)
    reading = tasks.Reading(OP, OP, [LINUX], [target], ())
    with tempfile.TemporaryDirectory() as name, suppress(InputError):
        file = Path(name, "library")
        file.write_bytes(mutated(faulty_op().read_bytes(), changes))
        binaries = [listing.binary() for listing in reading.read(file.read_bytes())]
        plan = diagnose(binaries, Facts("demo", frozenset()), Catalog(target), Policy())
        for edit in plan.edits.values():
            done = tasks.edit_library(file, None, file.with_name("edited"), reading, "x86_64", edit)
            if not isinstance(done, Exception):
                again = tasks.read_edited(file.with_name("edited"), reading)
                assert isinstance(again, Exception) or len(again) == 1


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_reader_agrees_with_lief(linker, tmp_path):
    op = embedding_op(tmp_path / "_op.so", Toolchain(linker=linker), "exported")
    ours, theirs = elf.read(op.read_bytes(), OP, OP, "x86_64", ()).binary(), lief.parse(op)
    symbols = [symbol for symbol in theirs.dynamic_symbols if symbol.name]
    assert ours.exports == {symbol.name for symbol in symbols if symbol.shndx}
    assert ours.imports | ours.optional_imports == {s.name for s in symbols if not s.shndx}
    assert list(ours.needed) == theirs.libraries
