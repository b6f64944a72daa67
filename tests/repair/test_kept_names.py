"""After `fix`, every export answers under its name, and every library opens as it did."""

import re
import shutil
import subprocess
import sys

import pytest

from tests.support.cache import run
from tests.support.command import codes, fix
from tests.support.mini import linked_library, mini_tensorflow, mini_with, right, simple_op
from tests.support.wheels import make_wheel, unpack

CODEC = 'extern "C" int crc32(int) { return 5; }\n'
CALLS = 'extern "C" int crc32(int);\nCHECK(crc) { return crc32(0) == 5; }\n'


def installed(mini, folder, libraries, files=None):
    wheel = mini.wheel(folder, {f"demo/{file.name}": file for file in libraries} | (files or {}))
    fixed, result = fix(wheel, mini.site, folder / "out")
    return mini.install(fixed, folder / "site") / "demo", result


WAYS = {
    "a computed name": "codec = CDLL(f'{here}/{name}'); assert codec['crc%d' % 32](0) == 5",
    "the handle of its user": "assert op.crc32(0) == 5",
    "its soname": "assert CDLL(name).crc32(0) == 5",
    "a pattern": "(file,) = here.glob('libcodec*'); assert CDLL(file).crc32(0) == 5",
    "all that it lists": "assert [CDLL(f).crc32(0) for f in here.rglob('*.so*')] == [5, 5]",
    "a copy": "assert CDLL(shutil.copy(here / name, here.parent)).crc32(0) == 5",
}


@pytest.mark.parametrize("name", ["libcodec.so.1", "libcodec-0123abcd.so.1"])
@pytest.mark.parametrize("tag", ["manylinux_2_28_x86_64", "manylinux2014_x86_64"])
def test_a_program_that_the_wheel_never_saw(name, tag, tmp_path):
    mini = mini_tensorflow(mode="global")
    codec = linked_library(tmp_path, name, CODEC)
    op = linked_library(tmp_path, "_op.so", CALLS, codec)
    assert mini.run("global", op, "crc") != right("crc")
    wheel = make_wheel(tmp_path, {f"demo/{f.name}": f for f in (codec, op)}, tag=f"py3-none-{tag}")
    fixed, result = fix(wheel, mini.site, tmp_path / "out")
    assert not any(change["withdrawn"] or change["lost_name"] for change in result["changes"])
    here = unpack(fixed, tmp_path / "site") / "demo"
    assert mini.run("global", here / op.name, "crc") == right("crc")
    start = f"""import pathlib, shutil; from ctypes import CDLL
here, name = pathlib.Path({str(here)!r}), {name!r}; op = CDLL(here / '_op.so')\n"""
    for way in WAYS.values():
        run(sys.executable, "-c", start + way)


def test_later_tools_see_the_real_library(tmp_path):
    """They follow DT_NEEDED, and may put what they find in one folder."""
    mini = mini_tensorflow(mode="global")
    codec = linked_library(tmp_path, "libcodec.so", CODEC)
    user = linked_library(tmp_path, "libuser.so", CALLS, codec)
    site, _ = installed(mini, tmp_path, [codec, user])
    (gathered := tmp_path / "gathered").mkdir()
    for file in (site / user.name, *re.findall(rf"=> ({site}\S+)", run("ldd", site / user.name))):
        shutil.copy(file, gathered)
    assert mini.run("global", gathered / user.name, "crc") == right("crc")

    op = simple_op(
        tmp_path / "_op.so", "", "-Wl,--no-as-needed", site / user.name, f"-Wl,-rpath,{site}"
    )
    other = make_wheel(tmp_path, {"other/_op.so": op}, "other", "py3-none-linux_x86_64")
    bundled, result = fix(other, mini.site, tmp_path / "bundled")
    shutil.rmtree(site)
    assert len(result["bundling"]["added"]) == 3
    assert mini.run("global", unpack(bundled, tmp_path / "alone") / "other/_op.so", "crc") == right(
        "crc"
    )


def test_a_program_takes_the_address_of_an_isolated_function(tmp_path):
    library = linked_library(tmp_path, "libdemo.so", CODEC + CALLS)
    site, _ = installed(mini_tensorflow(mode="global"), tmp_path, [library])
    text = "int crc32(int); int main(void) { int (*volatile f)(int) = crc32; return f(0) != 5; }"
    (source := tmp_path / "user.c").write_text(text)
    link = (site / library.name, f"-Wl,-rpath,{site}", "-o", tmp_path / "user")
    run("gcc", "-fno-pie", "-no-pie", source, *link)
    assert subprocess.run([tmp_path / "user"], check=True, capture_output=True).stderr == b""


def test_an_add_on_shares_an_inline_variable_that_tensorflow_lacks(tmp_path):
    mini = mini_tensorflow(mode="global")
    header = "namespace google::protobuf { inline int& Level() { static int n; return n; } }\n"
    text = """namespace google::protobuf::internal {
    long allocations; int NextId() { return ++allocations; } }
    int Read() { return internal::NextId() ? Level() : 0; }"""
    library = linked_library(tmp_path, "libdemo.so", header + text)
    site, result = installed(mini, tmp_path, [library])
    text = header + "int Read(); CHECK(shares) { Level() = 10; return Read() == 10; }"
    later = simple_op(tmp_path / "later/_op.so", text, site / library.name, f"-Wl,-rpath,{site}")
    assert result["status"] == "repaired"
    assert mini.run("global", site / library.name, later, "shares") == right("shares")


def test_another_wheel_that_links_the_library(tmp_path):
    mini = mini_tensorflow(mode="global")
    codec = linked_library(tmp_path, "libcodec.so", CODEC)
    site, _ = installed(mini, tmp_path, [codec, linked_library(tmp_path, "_op.so", CALLS, codec)])
    other = simple_op(tmp_path / "other/_op.so", CALLS, codec, f"-Wl,-rpath,{site}")
    for order in ((other, "crc"), (site / "_op.so", other, "crc"), (other, site / "_op.so", "crc")):
        assert mini.run("local", *order) == right("crc")


def test_python_that_cannot_be_parsed_changes_nothing(tmp_path):
    mini, written = mini_tensorflow(mode="global"), []
    codec = linked_library(tmp_path, "libcodec.so.1", CODEC)
    libraries = [codec, linked_library(tmp_path, "_op.so", CALLS, codec)]
    for n, line in enumerate(("", "lazy import future !! syntax")):
        python = {"demo/a.py": f"ctypes.CDLL('libcodec.so.1', RTLD_GLOBAL)\n{line}"}
        written.append(installed(mini, tmp_path / str(n), libraries, python)[1]["changes"])
    assert written[0] and written[0] == written[1]


def test_a_variable_that_a_program_holds_stays_one(tmp_path):
    text = CODEC + 'extern "C" { int level; int get() { return crc32(0) == 5 ? level : 0; } }'
    library = linked_library(tmp_path, "libdemo.so", text)
    (source := tmp_path / "user.c").write_text(
        "extern int level; int get(void); int main(void) { level = 7; return get() != 7; }"
    )
    run("gcc", "-O2", source, library, "-o", tmp_path / "earlier")
    assert "R_X86_64_COPY" in run("readelf", "-r", tmp_path / "earlier")
    site, result = installed(mini_tensorflow(mode="global"), tmp_path, [library])
    assert result["status"] == "repaired"
    run("gcc", "-O2", source, site / library.name, "-o", tmp_path / "later")
    for program in ("earlier", "later"):
        assert subprocess.run([tmp_path / program], env={"LD_LIBRARY_PATH": site}).returncode == 0


@pytest.mark.parametrize(
    ("python", "options", "is_withdrawn"),
    [
        ("", (), True),
        ("", ("--keep", "lev*"), False),
        ("import ctypes", (), False),
        ("import ctypes", ("--strategy", "isolate"), True),
    ],
)
def test_only_a_captor_of_tensorflows_references_loses_an_export(
    python, options, is_withdrawn, tmp_path
):
    mini = mini_with(
        tmp_path / "tf", 'extern "C" int level() { return 7; } int Level() { return level(); }'
    )
    text = """extern "C" int level() { return 1; } int Level();
    static OpDefBuilder registered("Level");
    CHECK(own) { return level() == 1; } CHECK(hosts) { return Level() == 7; }"""
    op = simple_op(tmp_path / "_op.so", text, *mini.link_flags, f"-Wl,-rpath,{mini.package}")
    assert mini.run("none", op, "own", "hosts") == right("own") | {"hosts": "wrong"}
    wheel = mini.wheel(tmp_path, {"demo/_op.so": op, "demo/a.py": python})
    fixed, result = fix(wheel, mini.site, tmp_path / "out", *options)
    assert result["changes"][0]["withdrawn"] == ["level"] * is_withdrawn
    found = mini.run("none", mini.install(fixed, tmp_path / "site") / "demo/_op.so", "own", "hosts")
    assert found == right("own") | {"hosts": "right" if is_withdrawn else "wrong"}
    assert (("warning", "exposed-copy") in codes(result, "remaining")) == (
        bool(python) and not options
    )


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
