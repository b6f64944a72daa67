"""A name that a compiler builds from constants in the code counts as a string of the library."""

import random
import string

import pytest

from tests.support.toolchain import Toolchain
from tfrepair.formats import elf
from tfrepair.symbols.pieces import spelled, spells_file

BUILDS = [
    Toolchain(arch, compiler, "lld", flags)
    for arch in ("x86_64", "aarch64")
    for compiler in ("gcc", "clang")
    for flags in (("-O0",), ("-O1",), ("-Os",), ("-O3",), ("-O2", "-mavx2"))
    if arch == "x86_64" or "-mavx2" not in flags
]


def names(seed):
    chance = random.Random(seed)
    return ["".join(chance.choices(string.ascii_letters, k=length)) for length in range(4, 50)]


@pytest.mark.parametrize("toolchain", BUILDS, ids=str)
def test_each_length_is_seen(toolchain, tmp_path):
    texts, arrays, paths = names(1), names(2), [f"{'x' * n}/lib{n}kit.so" for n in range(20)]
    lines = ["#include <dlfcn.h>", "#include <string>", "void* Find(const std::string&);"]
    lines += [f'void* S{n}() {{ return Find("{name}"); }}' for n, name in enumerate(texts + paths)]
    lines += [
        f'void* A{n}() {{ char name[] = "{name}"; return dlsym(0, name); }}'
        for n, name in enumerate(arrays)
    ]
    (tmp_path / "x.cc").write_text("\n".join(lines))
    file = toolchain.link(tmp_path / "x.so", toolchain.compile(tmp_path / "x.cc"))
    binary = elf.read(file.read_bytes(), "x.so", "x.so", toolchain.arch, ()).binary()

    def unseen(wanted):
        return [name for name in wanted if not any(text.endswith(name) for text in binary.texts)]

    built = unseen(texts + arrays)
    assert spelled(built + names(3), binary.pieces) == set(built)
    files = unseen(path.rpartition("/")[2] for path in paths)
    assert [name for name in files if not spells_file(name, binary.pieces)] == []
    assert not spells_file("libother.so", binary.pieces)
