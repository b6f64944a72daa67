"""Whether a package can load is known without a run, and a run or a pasted error says the same."""

import subprocess

import pytest

from tests.support import command
from tests.support import failures as f
from tests.support import packages as p
from tests.support.schema import valid
from tests.support.wheels import unpack

KINDS = {
    "soname": (f.other_soname, "missing-library", "base 2.0 is another release", "'base<2'"),
    "signature": (f.other_signature, "missing-symbol", "with another signature", "'base<2'"),
    "abi": (f.other_abi, "missing-symbol", "another C++ ABI", "'base<2'"),
    "version": (f.older_version, "missing-version", "is too old: it ends at API_1", "'base>2'"),
    "libstdc++": (f.newer_libstdcxx, "missing-version", "ends at GLIBCXX_3.4.", "newer libstdc++"),
    "system": (lambda d: f.needing(d, "libabsent.so.3"), "missing-library", "no package", "system"),
}


def first(document):
    package = document["packages"][0]
    return package["findings"][0], " ".join(each["text"] for each in package["advice"])


@pytest.mark.parametrize("kind", KINDS)
def test_what_is_missing_is_named_with_who_should_have_it(kind, tmp_path):
    make, code, reason, advice = KINDS[kind]
    env = p.Env.of(tmp_path / "env", *make(tmp_path))
    done = subprocess.run([env.python, "-c", "import user"], capture_output=True, text=True)
    elsewhere = done.stderr.replace(str(env.folder), "/home/someone/.venv")
    for case in ({}, {"command": ["python", "-c", "import user"]}, {"error": elsewhere}):
        document = env.doctor(**case)
        finding, advised = first(document)
        assert (document["exit_code"], p.found(document)) == (1, {("error", code)})
        assert "user 1.0's _ext.so" in finding["message"] and reason in finding["message"]
        assert advice in advised and len(document["packages"][0]["findings"]) == 1
    assert env.doctor(ignore=[code])["packages"] == []


def test_the_pin_is_read_from_the_soname_if_no_requirement_tells(tmp_path):
    env = p.Env.of(tmp_path / "env", *f.other_soname(tmp_path, requires="base"))
    assert "pip install 'base==1.*'" in first(env.doctor())[1]


def test_a_library_for_a_gpu_is_no_error_until_the_run_needs_it(tmp_path):
    source = "try:\n from ._ext import answer\nexcept ImportError:\n answer = None"
    env = p.Env.of(tmp_path / "env", *f.needing(tmp_path, "libcuda.so.999", source))
    assert env.doctor(strict=True)["packages"] == []
    document = env.doctor(command=["python", "-c", "import user"])
    (swallowed,) = document["run"]["processes"][0]["failed_loads"]
    assert document["exit_code"] == 0 and swallowed["message"].startswith("libcuda.so.999: cannot")
    document = env.doctor(command=["python", "-c", "import user; 1 / 0"])
    assert first(document)[0]["code"] == "program-failed"
    document = env.doctor(command=["python", "-c", "import user._ext"])
    assert "libcuda.so.999, a library for a GPU" in first(document)[0]["message"]


def test_a_swallowed_load_is_the_cause_where_it_is_missed(tmp_path):
    source = """try:
    from . import _ext
except ImportError:
    _ext = None
def answer():
    if not _ext: raise RuntimeError("no such operator")
"""
    env = p.Env.of(tmp_path / "env", *f.other_soname(tmp_path, source=source))
    assert p.found(env.doctor()) == {("warning", "missing-library")}
    finding, _ = first(env.doctor(command=["python", "-c", "import user; user.answer()"]))
    assert (finding["code"], finding["in_run"]) == ("missing-library", "cause")


def test_an_error_that_the_run_never_meets_and_no_edit_cures_is_a_warning(tmp_path):
    env = p.Env.of(tmp_path / "env", *f.other_soname(tmp_path))
    for fix in (False, True):
        document = env.doctor(command=["python", "-c", "import base"], fix=fix)
        assert (document["exit_code"], p.found(document)) == (0, {("warning", "missing-library")})


def test_a_shadowed_release_whose_libraries_are_loaded(tmp_path):
    env = p.Env.of(tmp_path / "env", f.every_site(tmp_path, "2.5"))
    assert env.passes("user") and env.doctor(strict=True)["packages"] == []
    unpack(f.every_site(tmp_path, "2.4"), tmp_path / "second")
    (env.site / "second.pth").write_text(f"{tmp_path / 'second'}\n")
    assert p.found(env.doctor()) == {("warning", "shadowed-release")}
    finding, advised = first(env.doctor(command=["python", "-c", "import user"]))
    assert finding["code"] == "shadowed-release" and "user 2.4 lies in" in finding["message"]
    assert "uninstall user 2.4" in advised


@pytest.mark.parametrize(
    ("text", "code", "said"),
    [
        ("ImportError: libbase.so.1: cannot open shared object file", "missing-library", "base"),
        ("\ufeff\x1b[31mE   OSError: libbase.so.1: cannot open shared object file\x1b[0m\r\n",
         "missing-library", "base 2.0"),
        ("ImportError: /a/x.so: undefined symbol: _Z4Nonev", "program-failed", "Nothing in this"),
        ("KeyError: 'size'", "program-failed", "A plain Python exception"),
        ("hello", "program-failed", "no Python exception"),
        ('Fatal Python error: Segmentation fault\n\nCurrent thread 0x1 (most recent call first):\n'
         '  File "/v/site-packages/user/__init__.py", line 1 in f\n', "native-crash", "user 1.0"),
    ],
)  # fmt: skip
def test_any_text_on_standard_input(text, code, said, tmp_path):
    env = p.Env.of(tmp_path / "env", *f.other_soname(tmp_path))
    words = ("doctor", "--python", env.folder, "--error", "-")
    finding, advised = first(valid(command.report(*words, input=text, code=1)))
    assert finding["code"] == code and said in finding["message"]
    assert "tensorflow" not in advised.lower()


@pytest.mark.parametrize("place", ["here", "another environment", "another machine"])
def test_a_pasted_error_that_only_a_collision_explains(place, tmp_path):
    env, other = (p.Env.of(tmp_path / name, *p.soname(tmp_path)) for name in ("env", "other"))
    command_line = [(env if place == "here" else other).python, "-c", "import one, two"]
    text = subprocess.run(command_line, capture_output=True, text=True).stderr
    assert "undefined symbol: solve2" in text
    if place == "another machine":
        text = text.replace(str(other.folder), "/elsewhere")
    document = env.doctor(error=text)
    finding = first(document)[0]
    assert (finding["code"], finding["in_run"]) == ("soname-clash", "cause")
    assert p.found(document) == {("error", "soname-clash")}


def test_the_summary_does_not_count_the_program_among_the_packages(tmp_path):
    env = p.Env.of(tmp_path / "env", *p.soname(tmp_path))
    done = command.tfrepair("doctor", "--python", env.folder, "--error", "KeyError: 'size'")
    assert "2 packages with native libraries: 2 with errors" in done.stdout


def test_symbol_does_not_take_any_text_for_a_name(tmp_path):
    env = p.Env.of(tmp_path / "env", *f.other_signature(tmp_path))
    words = ("doctor", "--python", env.folder, "--symbol")
    command.assert_one_line_error(command.tfrepair(*words, "it does not work"), "--error")
    document = command.report(*words, "libz.so.9: cannot open shared object file", code=1)
    assert first(document)[0]["code"] == "missing-library"
    document = command.report(*words, "_ZN4base3RunEi", code=1)
    assert document["advice"][0]["text"].startswith("pip install 'base<2'")
