"""A library gets its imports from where it did before, when something else loads their source."""

import sys

import pytest

from tests.support.cache import run
from tests.support.command import fix
from tests.support.mini import linked_library, mini_tensorflow, right, simple_op
from tests.support.toolchain import Toolchain
from tests.support.wheels import unpack

CODEC = 'extern "C" int crc32(int) { return 5; }\nCHECK(inside) { return crc32(0) == 5; }\n'
ZLIB = """extern "C" unsigned long crc32(unsigned long, const char*, unsigned) %s;
CHECK(go) { return crc32 && crc32(0, "123456789", 9) == 0xCBF43926; }"""
WEAK = "__attribute__((weak))"
GO = "assert ctypes.CDLL(__path__[0] + '/_op.so').go() & 1"


def repaired(folder, libraries, python):
    """Returns the package, which imports before the repair and after it."""
    mini = mini_tensorflow(mode="global")
    files = {f"demo/{file.name}": file for file in libraries}
    wheel = mini.wheel(folder, files | {"demo/__init__.py": f"import ctypes\n{python}"})
    for name, each in (("before", wheel), ("after", fix(wheel, mini.site, folder / "out")[0])):
        site = unpack(each, folder / name)
        run(sys.executable, "-c", f"import sys; sys.path.insert(0, '{site}'); import demo")
    return site / "demo"


@pytest.mark.parametrize(
    ("name", "weak"),
    [("'libz.so.1'", ""), ("'libz.so.1'", WEAK), ("ctypes.util.find_library('z')", WEAK)],
)
def test_an_import_from_a_system_library_that_python_preloads(name, weak, tmp_path):
    libraries = [simple_op(tmp_path / "_op.so", ZLIB % weak)]
    libraries += [simple_op(tmp_path / "_other.so", CODEC)] * (not weak)
    python = f"import ctypes.util\nctypes.CDLL({name}, ctypes.RTLD_GLOBAL)\n{GO}"
    assert "U crc32\n" in run("nm", "-D", repaired(tmp_path, libraries, python) / "_op.so").replace(
        "w crc", "U crc"
    )


def test_an_import_from_a_library_that_another_package_preloads(tmp_path):
    mini = mini_tensorflow(mode="global")
    files = {"demo/_op.so": ZLIB % "", "demo/_other.so": CODEC}
    wheel = mini.wheel(tmp_path, {m: simple_op(tmp_path / m, text) for m, text in files.items()})
    site = unpack(fix(wheel, mini.site, tmp_path / "out")[0], tmp_path / "site") / "demo"
    assert mini.run("global", site / "_other.so", "inside") == right("inside")
    script = f"CDLL('libz.so.1', RTLD_GLOBAL); assert CDLL('{site}/_op.so').go() & 1"
    run(sys.executable, "-c", f"from ctypes import *; {script}")


def test_an_import_from_a_sibling_that_makes_itself_global(tmp_path):
    promotes = """#include <dlfcn.h>
    CHECK(promote) { Dl_info info; dladdr((void*)promote, &info);
      return dlopen(info.dli_fname, RTLD_NOW | RTLD_GLOBAL | RTLD_NOLOAD); }"""
    calls = 'extern "C" int crc32(int);\nCHECK(go) { return crc32(0) == 5; }'
    lender = simple_op(tmp_path / "_lender.abi3.so", promotes + CODEC)
    op = simple_op(tmp_path / "_op.so", calls, "-Wl,--no-as-needed", "-l:libsqlite3.so.0")
    python = f"import glob\nctypes.CDLL(glob.glob(__path__[0] + '/_l*')[0]).promote()\n{GO}"
    site = repaired(tmp_path, [lender, op], python)
    assert mini_tensorflow(mode="global").run("global", site / lender.name, "inside") == right(
        "inside"
    )


def test_a_system_library_goes_on_using_all_of_the_wheels_copy(tmp_path):
    """As libssl does beside an embedded libcrypto. TensorFlow has `crc32`, and lacks `sums`."""
    whole = (
        'extern "C" { int calls; int crc32(int) { return ++calls; } int sums() { return calls; } }'
    )
    uses = 'extern "C" int crc32(int), sums(); int Sum() { crc32(0); return sums(); }'
    codec = linked_library(tmp_path / "system", "libcodec.so.1", whole)
    outside = linked_library(tmp_path / "system", "libuser.so.1", uses, codec)
    text = f"{whole}\nint Sum(); CHECK(go) {{ crc32(0); return Sum() == 2; }}"
    op = simple_op(tmp_path / "_op.so", text, outside, f"-Wl,-rpath,{tmp_path}/system")
    assert "crc32" in run("nm", "-D", repaired(tmp_path, [op], GO) / "_op.so")


def codec_and_user(folder):
    codec = linked_library(folder, "libcodec.so", CODEC + 'extern "C" { int total = 3; }')
    calls = 'extern "C" int crc32(int);\nCHECK(go) { return crc32(0) == 5; }'
    return codec, linked_library(folder, "_op.so", calls, codec)


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld", "mold"])
def test_code_can_still_be_linked_against_a_pinned_library(linker, tmp_path):
    site = repaired(tmp_path, codec_and_user(tmp_path), GO)
    assert list(site.glob("tfrepair.links/*"))
    run("strip", site / "libcodec.so", *site.glob("tfrepair.links/*"))
    text = """extern "C" { extern int total; bool inside(); }
    CHECK(go) { return inside() && total == 3; }"""
    link = ("-Wl,--as-needed,--no-undefined", f"-L{site}", "-lcodec", f"-Wl,-rpath,{site}")
    user = simple_op(tmp_path / "jit.so", text, *link, tools=Toolchain(linker=linker))
    assert mini_tensorflow(mode="global").run("global", user, "go") == right("go")


def test_an_rpath_through_which_dlopen_searches_stays(tmp_path):
    mini = mini_tensorflow()
    simple_op(tmp_path / "sdk/libsdk.so", "int sdk;")
    text = """#include <dlfcn.h>
    static OpDefBuilder registered("Sdk");
    CHECK(go) { return dlopen("libsdk.so", RTLD_NOW); }"""
    op = simple_op(tmp_path / "_op.so", text, *mini.link_flags, f"-Wl,-rpath,{tmp_path}/sdk")
    fixed, result = fix(mini.wheel(tmp_path, {"demo/_op.so": op}), mini.site, tmp_path / "out")
    assert result["status"] == "repaired"
    assert mini.run("none", mini.install(fixed, tmp_path / "site") / "demo/_op.so", "go") == right(
        "go"
    )
