"""A map says the same whatever its linker lists first, and however it was saved."""

import pytest

from tests.formats.linkmaps.build import LINKERS, described, sample
from tests.support.cache import cached, run
from tfrepair.formats.linkmaps import open_map
from tfrepair.support.errors import InputError

SAVED = {
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "trailing tabs and CRLF": lambda text: text.replace("\n", "\t\r\n").encode(),
    "stripped lines": lambda text: "\n".join(map(str.rstrip, text.split("\n"))).encode(),
    "blank lines around": lambda text: f"\n\n{text}\n\n".encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
}


def content(path):
    found = open_map(path)
    return found.linker, found.outputs, found.pieces()


@pytest.mark.parametrize("linker", LINKERS)
def test_however_it_was_saved(linker, tmp_path):
    built = sample(tmp_path, linker)
    for how, saved in SAVED.items():
        (tmp_path / how).write_bytes(saved(built.map.read_text()))
        assert content(tmp_path / how) == content(built.map), how


def test_whatever_list_comes_first(tmp_path):
    built, other = sample(tmp_path, "bfd"), tmp_path / "other.map"
    listing = "\nA list that a later linker has\n\n" + "an item of it\n" * 2000
    other.write_text(listing + built.map.read_text())
    assert content(other) == content(built.map)
    other.write_text(listing)
    assert open_map(other) is None
    other.write_text("\nMerging object attributes\n\n")
    with pytest.raises(InputError, match="cut short"):
        open_map(other)


@pytest.mark.slow
def test_gnu_ld_2_46(tmp_path):
    def make(folder):
        package = ("--override-channels", "-c", "conda-forge", "binutils_impl_linux-64=2.46")
        run("micromamba", "create", "-qy", "-p", folder / "env", *package)
        (folder / "ld.bfd").symlink_to("env/bin/x86_64-conda-linux-gnu-ld.bfd")

    built = sample(tmp_path, "bfd", f"-B{cached('tools', 'binutils-2.46', make)}")
    assert "Merging object attributes" in built.map.read_text()
    assert described(built.stripped, built.map).from_map
