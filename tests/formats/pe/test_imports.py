"""Imports against the library that each names: repointed, absent, or bundled."""

import struct

import pytest

from tests.formats.pe import build
from tests.formats.pe.build import COMMON, INTERNAL, OP, mini_tensorflow, op
from tests.formats.pe.opinions import assert_well_formed, imports_of
from tests.formats.pe.wine import right, verdicts
from tests.support.command import codes, fix, refused, report
from tests.support.wheels import members, unpack
from tfrepair.formats import pe
from tfrepair.formats.pe.file import PeFile
from tfrepair.model import Edit
from tfrepair.support.errors import UnsafeRepair

# In the import table, ReaderBase lies between the other two.
SOURCE = """static OpDefBuilder registration("Op");
CHECK(calls) { return Version() == 2 && ReaderBase() == 7; }
CHECK(registered) { return Registrations() == 1; }
"""
READER_BASE = "?ReaderBase@tensorflow@@YAHXZ"
REPOINT = Edit(replace_needed={INTERNAL: COMMON})


@pytest.mark.slow
def test_imports_move_to_the_library_that_exports_them(tmp_path):
    mini, library = mini_tensorflow("new"), op(tmp_path / "_op.dll", SOURCE)
    assert verdicts(*mini.libraries, library, "calls")["exit"] != 0

    fixed, result = fix(build.wheel(tmp_path, {OP: library}), mini.site, tmp_path / "out")
    assert ("error", "missing-dependency") in codes(result)
    after = unpack(fixed, tmp_path / "site") / OP
    assert verdicts(*mini.libraries, after, "calls", "registered") == right("calls", "registered")
    assert imports_of(after)[INTERNAL] == {READER_BASE}
    assert imports_of(after)[COMMON] == imports_of(library)[INTERNAL] - {READER_BASE}
    assert members(fix(fixed, mini.site, tmp_path / "again")[0]) == members(fixed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("layout", "name"),
    [
        ("old", "tensorflow_framework.2.dll"),
        ("new", f"_pywrap_tensorflow_internal-{'0a' * 16}.pyd"),  # as delvewheel names it
    ],
)
def test_a_bundled_tensorflow_is_removed(layout, name, tmp_path):
    mini, objects = mini_tensorflow(layout), build.tensorflow_objects()
    bundled = build.exporting(tmp_path / name, build.public_names(*objects), *objects)
    library = op(tmp_path / "_op.dll", SOURCE, provider=name)
    watch = "CHECK(seen) { return Registrations() == 1; }"
    observer = op(tmp_path / "observer.dll", watch, provider=mini.libraries[0].name)
    assert verdicts(*mini.libraries, bundled, library, observer, "seen")["seen"] == "wrong"

    wheel = build.wheel(tmp_path, {OP: library, f"demo.libs/{name}": bundled})
    fixed, result = fix(wheel, mini.site, tmp_path / "out")
    assert ("error", "grafted-tensorflow") in codes(result)
    assert f"demo.libs/{name}" not in members(fixed)
    after = unpack(fixed, tmp_path / "site") / OP
    assert verdicts(*mini.libraries, after, "calls", observer, "seen") == right("calls", "seen")
    assert name not in imports_of(after)
    if layout == "old":
        assert_well_formed(after)


def test_an_import_that_tensorflow_lacks_is_a_mismatch(tmp_path):
    wheel = build.wheel(tmp_path, {OP: op(tmp_path / "_op.dll", SOURCE)})
    (error,) = refused(wheel, mini_tensorflow(without="ReaderBase").site, tmp_path / "out")
    assert error["code"] == "version-mismatch" and "tensorflow::ReaderBase" in error["message"]


def test_a_dependency_matches_in_any_case(tmp_path):
    library = op(tmp_path / "_op.dll", SOURCE, provider=INTERNAL.upper())
    wheel = build.wheel(tmp_path, {OP: library})
    report("check", wheel, "--tensorflow", mini_tensorflow().site, "--strict")
    report("check", wheel, "--tensorflow", mini_tensorflow("new").site, code=1)


def delayed_op(folder):
    helper = 'extern "C" void* __delayLoadHelper2() { return nullptr; }'
    return op(folder / "_op.dll", SOURCE + helper, options=[f"/delayload:{INTERNAL}"])


def test_a_delay_loaded_library_moves_only_as_a_whole(tmp_path):
    library = delayed_op(tmp_path)
    names = imports_of(library)[INTERNAL]
    with pytest.raises(UnsafeRepair, match="on first use"):
        pe.apply(library, "x86_64", Edit(rebind={READER_BASE: COMMON}))
    pe.apply(library, "x86_64", REPOINT)
    binary = pe.read(library.read_bytes(), OP, OP, "x86_64", ()).binary()
    assert READER_BASE in {name for name in binary.imports if binary.qualifiers[name] == COMMON}
    assert INTERNAL not in imports_of(library) and imports_of(library)[COMMON] == names


def test_a_signature_is_removed_with_a_note(tmp_path):
    library = op(tmp_path / "_op.dll", SOURCE)
    data, certificate = (
        bytearray(library.read_bytes()),
        struct.pack("<IHH8s", 16, 512, 2, b"SIGNED"),
    )
    PeFile(data).directories[4] = (len(data), len(certificate))
    library.write_bytes(data + certificate)
    (note,) = pe.apply(library, "x86_64", REPOINT)
    assert "sign it again" in note and b"SIGNED" not in library.read_bytes()
    assert_well_formed(library)


def test_appended_data_and_full_headers_are_refused(tmp_path):
    library = op(tmp_path / "_op.dll", SOURCE)
    data = library.read_bytes()
    end = PeFile(data).headers_end
    for content, words in (
        (data + b"payload", "after its last section"),
        (data[:end] + b"x" + data[end + 1 :], "no room"),
    ):
        library.write_bytes(content)
        with pytest.raises(UnsafeRepair, match=words):
            pe.apply(library, "x86_64", REPOINT)
        assert library.read_bytes() == content
