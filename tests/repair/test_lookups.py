"""A name that the wheel mentions can still be looked up, and one that is absent stays so."""

import marshal

import pytest

from tests.support.command import codes, fix, refused
from tests.support.mini import linked_library, mini_tensorflow, mini_with, right, simple_op

CODEC = 'extern "C" int crc32(int) { return 5; }\n'
CALLS = 'extern "C" int crc32(int);\nCHECK(crc) { return crc32(0) == 5; }\n'
MENTIONS = {
    "another-file": {"demo/_lib.py": "import ctypes", "demo/api.py": "lib.crc32(0)"},
    "header": {"demo/_lib.py": "ffi.cdef(read('api.h'))", "demo/api.h": "int crc32(int);"},
    "table": {"demo/_lib.py": "ctypes.CDLL(path)", "demo/api.json": '{"crc32": ["int"]}'},
    "script": {"demo-1.0.data/scripts/checksum": "#!python\nprint(lib.crc32(0))"},
    "generated": {"demo/_api.py": r"_globals=(b'\x00\x00\x00\x23crc32',0)"},
    "bytecode": {"demo/api.pyc": bytes(16) + marshal.dumps(compile("a.crc32.b", "", "exec"))},
}


def installed(mini, folder, libraries, files=None):
    wheel = mini.wheel(folder, {f"demo/{file.name}": file for file in libraries} | (files or {}))
    fixed, result = fix(wheel, mini.site, folder / "out")
    return mini.install(fixed, folder / "site") / "demo", result


@pytest.mark.parametrize("files", [*MENTIONS.values(), None], ids=[*MENTIONS, "unmentioned"])
def test_name_that_a_sibling_imports_too(files, tmp_path):
    mini = mini_tensorflow(mode="global")
    codec = linked_library(tmp_path, "libcodec-0123abcd.so", CODEC)
    op = linked_library(tmp_path, "_op.so", CALLS, codec)
    site, _ = installed(mini, tmp_path, [codec, op], files)
    expected = right("crc") | {"crc32": "right" if files else "absent"}
    assert mini.run("global", site / op.name, "crc", "crc32") == expected


@pytest.mark.parametrize("builder", ["python", "native", "nobody"])
def test_name_that_is_built_from_its_prefix(builder, tmp_path):
    defines = 'extern "C" int ZSTD_compress() { return %d; }\n'
    mini = mini_with(tmp_path / "tf", defines % 0, "global")
    codec = simple_op(tmp_path / "_codec.so", defines % 1 + "auto* volatile used = ZSTD_compress;")
    text = """#include <dlfcn.h>
    const char* volatile prefix = "ZSTD_";
    void* find(void* library, const char* name) { return dlsym(library, name); }"""
    libraries = [codec, *([simple_op(tmp_path / "_op.so", text)] if builder == "native" else [])]
    python = 'getattr(ctypes.CDLL(path), f"ZSTD_{name}")' if builder == "python" else "ZSTD_ = 1"
    site, _ = installed(mini, tmp_path, libraries, {"demo/api.py": python})
    results = mini.run("global", site / codec.name, "ZSTD_compress")
    assert results["ZSTD_compress"] == ("absent" if builder == "nobody" else "right")


def test_name_that_a_sibling_passes_to_dlsym(tmp_path):
    """The linker stores the name as the end of the message."""
    mini = mini_tensorflow(mode="global")
    codec = simple_op(tmp_path / "_codec.so", CODEC + CALLS)
    text = f"""#include <dlfcn.h>
    const char* volatile message = "no_crc32";
    CHECK(found) {{
      void* codec = dlopen("{tmp_path}/site/demo/_codec.so", RTLD_NOW);
      auto function = (int (*)(int))dlsym(codec, "crc32");
      return function && function(0) == 5;
    }}"""
    op = simple_op(tmp_path / "_op.so", text)
    assert b"\0crc32\0" not in op.read_bytes()
    site, _ = installed(mini, tmp_path, [codec, op])
    results = mini.run("global", site / op.name, "found", site / codec.name, "crc")
    assert results == right("found", "crc")


def test_name_that_goes_to_a_siblings_wrapper_of_dlsym(tmp_path):
    mini = mini_tensorflow(mode="global")
    codec = linked_library(tmp_path, "libcodec.so", CODEC + "auto* volatile used = crc32;")
    find = "void* Find(const char* file, const char* name)"
    text = f"#include <dlfcn.h>\n{find} {{ return dlsym(dlopen(file, RTLD_NOW), name); }}"
    wrapper = linked_library(tmp_path, "libfind.so", text)
    text = find + ';\nCHECK(finds) { return Find("libcodec.so", "crc32"); }'
    op = linked_library(tmp_path, "_op.so", text, wrapper)
    site, _ = installed(mini, tmp_path, [codec, wrapper, op])
    assert mini.run("global", site / op.name, "finds") == right("finds")


@pytest.mark.parametrize(
    ("files", "way_out"),
    [
        ({"a.py": 'NAME = "libcodec.so.1"', "b.py": "ctypes.CDLL(a.NAME)"}, "by its path"),
        ({"a.py": 'for n in ("x.dll", "libcodec.so.1"): CDLL(n, mode)'}, "by its path"),
        ({"a.py": '(path,) = folder.glob("libcodec*")'}, "by its exact path"),
    ],
)
def test_library_that_python_would_no_longer_find_is_not_renamed(files, way_out, tmp_path):
    mini = mini_tensorflow(mode="global")
    codec = linked_library(tmp_path, "libcodec.so.1", CODEC)
    op = linked_library(tmp_path, "_op.so", CALLS, codec)
    members = {codec.name: codec, op.name: op} | files
    wheel = mini.wheel(tmp_path, {f"demo/{name}": file for name, file in members.items()})
    found = refused(wheel, mini.site, tmp_path / "out")
    assert any(way_out in finding["at_source"] for finding in found)


def test_weak_import_stays_null_unless_it_asks_for_tensorflow(tmp_path):
    mini = mini_tensorflow(mode="global")
    text = """extern "C" __attribute__((weak)) int crc32(int), TF_Version();
    CHECK(null) { return !crc32; }
    CHECK(sees_tensorflow) { return TF_Version; }"""
    op, checks = simple_op(tmp_path / "_op.so", text), ("null", "sees_tensorflow")
    assert mini.run("global", op, "null")["null"] == "wrong"
    site, result = installed(mini, tmp_path, [op])
    assert codes(result) == {("warning", "exposed-copy")}
    assert mini.run("global", site / op.name, *checks) == right(*checks)


def test_weak_import_that_an_outside_library_may_answer_is_left(tmp_path):
    mini = mini_tensorflow(mode="global")
    system = linked_library(tmp_path / "system", "libsum.so.1", "")
    text = 'extern "C" __attribute__((weak)) int crc32(int);\nCHECK(finds) { return crc32; }'
    op = linked_library(tmp_path, "_op.so", text, system)
    linked_library(tmp_path / "system", "libsum.so.1", CODEC)  # a later release has the function
    site, _ = installed(mini, tmp_path, [op])
    assert mini.run("none", system, site / op.name, "finds") == right("finds")
