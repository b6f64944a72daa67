"""Which libraries are shown never to open another with RTLD_GLOBAL."""

import pytest

from tests.support.command import refused
from tests.support.mini import mini_tensorflow, simple_op
from tests.support.toolchain import Toolchain
from tfrepair.formats.elf.dynamic import Dynamic
from tfrepair.formats.elf.file import ElfFile
from tfrepair.formats.elf.open_flags import opens_only_locally

LOCAL = """#include <dlfcn.h>
void* first(const char* file) { return dlopen(file, RTLD_NOW); }
void* second() { return dlsym(dlopen("libcodec.so", RTLD_LAZY | RTLD_LOCAL), "crc32"); }
"""
OTHERS = {
    "constant": "void* f(char* file) { return dlopen(file, RTLD_NOW | RTLD_GLOBAL); }",
    "argument": "void* f(char* file, int flags) { return dlopen(file, flags); }",
    "joined": """int g(), h(); bool f(char* file, int flags) {
        if (g()) { h(); return dlopen(file, flags); } else return dlopen(file, RTLD_NOW); }""",
    "pointer": "auto* f = dlopen;",
    "address": "void* f() { return (void*)dlopen; }",
    "namespace": "void* f(char* file) { return dlmopen(0, file, RTLD_NOW | RTLD_GLOBAL); }",
}
TOOLS = [
    Toolchain(flags=("-O0",)),
    Toolchain(flags=("-O2", "-fno-plt")),
    Toolchain(linker="mold", flags=("-Os", "-fcf-protection")),
    Toolchain(compiler="clang", linker="lld"),
    Toolchain("aarch64"),
]


@pytest.mark.parametrize("tools", TOOLS, ids=str)
def test_one_doubtful_call_is_enough(tools, tmp_path):
    def is_local(name, text):
        library = simple_op(tmp_path / f"{name}.so", LOCAL + text, tools=tools)
        return opens_only_locally(Dynamic(ElfFile(library.read_bytes())))

    assert is_local("local", "")
    assert [name for name, text in OTHERS.items() if is_local(name, text)] == []


def test_a_c_library_that_a_sibling_opens_globally_is_refused(tmp_path):
    mini = mini_tensorflow(mode="global")
    text = 'extern "C" { int crc32(int) { return 5; } int sum() { return crc32(0); } }'
    files = {
        "demo/libcodec.so": simple_op(tmp_path / "libcodec.so", text),
        "demo/_op.so": simple_op(tmp_path / "_op.so", LOCAL + OTHERS["argument"]),
    }
    found = refused(mini.wheel(tmp_path, files), mini.site, tmp_path / "out")
    assert any("RTLD_GLOBAL" in finding["message"] for finding in found)
