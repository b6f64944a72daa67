"""What makes `doctor` quick gives the same answers as the long way."""

import sysconfig
from pathlib import Path

import lief
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import packages as p
from tests.support.toolchain import RELR
from tfrepair.formats.elf.contents import Contents
from tfrepair.formats.elf.strings import Strings
from tfrepair.model.linkage import Table, hash_bytes
from tfrepair.packages import python_imports as imports

seeded = settings(max_examples=80, derandomize=True, database=None, deadline=None)
names = st.lists(st.text("ab\r\n\xe9", max_size=12).map(str.encode), max_size=20)


def every_start(strings, copies=1):
    """A table, each place in it where a name could start, and that name."""
    text = b"\0".join([b"", *strings * copies, b""])
    starts = np.arange(len(text), dtype=np.uint32)[::-1]
    return Strings.of(text), starts, [text[at : text.index(0, at)] for at in starts.tolist()]


@seeded
@given(names, st.booleans(), st.sampled_from([1, 90]))
def test_a_name_has_one_hash_wherever_it_is_stored(strings, has_line_breaks, copies):
    strings = strings if has_line_breaks else [name.replace(b"\n", b"n") for name in strings]
    table, starts, plain = every_start(strings, copies)
    assert table.hashes(starts).tolist() == hash_bytes(plain).tolist()
    assert len(set(hash_bytes(plain).tolist())) == len(set(plain))


@seeded
@given(names, st.lists(st.text("ab", min_size=1, max_size=10).map(str.encode), min_size=1))
def test_names_are_found_by_their_prefixes(strings, prefixes):
    table, starts, plain = every_start([*strings, prefixes[0], prefixes[-1][:-1] + b"c"])
    expected = [row for row, name in enumerate(plain) if name.startswith(tuple(prefixes))]
    assert table.prefixed(starts, tuple(prefixes)) == expected


def test_the_first_of_equal_definitions_is_found():
    hashes = np.random.default_rng(1).integers(0, 3000, 5000).astype(np.uint64)
    table = Table(hashes, np.zeros(5000, np.uint32), np.arange(5000))
    found, values = table.find(np.arange(3000, dtype=np.uint64))
    first = {name: row for row, name in reversed(list(enumerate(hashes.tolist())))}
    assert dict(zip(found.tolist(), values.tolist(), strict=True)) == first


@pytest.mark.parametrize("flags", [(), (RELR,)], ids=["listed", "packed"])
def test_pointers_are_followed(flags):
    text = """extern "C" { extern char outside[]; char inside[] = "own";
const char* table[] = {"first", inside + 1, outside, nullptr, "not\\1text"}; }"""
    file = p.native(text, *flags)
    library, parsed = Contents(file), lief.parse(file)
    start = parsed.get_dynamic_symbol("table").value
    targets = library.targets(np.arange(start, start + 40, 8))
    assert targets[2:4] == [0, 0]
    assert library.texts([targets[0], targets[1], targets[4]]) == ["first", "wn", None]
    assert library.pointers(start, 40) == {start + 8 * n: targets[n] for n in (0, 1, 2, 4)}


LATE = (
    "import a\ndef f(): pass\nimport b",
    "def f(): pass\ntry:\n    import b\nexcept ImportError:\n    pass\ndef g(): pass",
    "class C: pass\nwith guard():\n    from . import b\n@x\ndef g(): import c",
    "def f(): pass\nif __package__:\n    from . import b\nclass C: pass",
    "def f(): pass\nx = 1; import b\ndef g(): pass",
    'try:\n    """\ndef f(): pass\n"""\n    import b\nfinally: pass',
    "def f(): pass\nfrom a import (\n    b,\n)\ndef g(): pass",
)


def test_imports_are_all_seen_though_the_end_of_a_file_is_not_parsed(monkeypatch):
    late = [text.replace("\n", end).encode() for text in LATE for end in ("\n", "\r\n", "\r")]
    usual = [file.read_bytes() for file in Path(sysconfig.get_path("stdlib")).glob("[a-f]*.py")]
    found = [imports.always_imported("top/__init__.py", text) for text in late + usual]
    assert all(any(name.endswith("b") for name in own) for own in found[: len(late)])
    monkeypatch.setattr(imports, "_head", bytes)
    assert found == [imports.always_imported("top/__init__.py", text) for text in late + usual]
