"""Failures A, B and C, a missing link and a graft, on real TensorFlow, before and after."""

import os
import re
import sys
import sysconfig
from itertools import product

import pytest

from tests.support.cache import ROOT, run
from tests.support.command import codes, fix, refused
from tests.support.ops import link_flags, load_op, message_objects, op_object
from tests.support.protobuf import static_protobuf
from tests.support.tensorflow import assert_passes, package_folder, run_script, tensorflow
from tests.support.toolchain import LINKERS, RELR, STYLES, Toolchain
from tests.support.wheels import make_wheel, members, unpack

OP = "demo/_op.so"
DESCRIBE = """
text = op.describe(of="AddV2").numpy()
assert text == b"copied AddV2 3 one-pool one-default", text
"""
FRESH_NAME = "name = op.fresh_name().numpy()\nassert name == b'leaked/', name"
RECORDS_READ = "assert op.records_read().numpy() == 40"
HARDENED = ("-ffunction-sections", "-fdata-sections", "-fcf-protection")
COMPILERS = (
    ("gcc", ("-O2",)),
    ("clang", ("-O0",)),
    ("clang", ("-O2", *HARDENED)),
    ("gcc", ("-O0", *HARDENED)),
)
# Compiling the runtime takes minutes, so only the corpus embeds it.
IN_CI = {("exported", False), ("symbolic", False)}


def before_and_after(env, wheel, script, folder, member=OP, options=()):
    """Repair a wheel, require `script` to pass in both modes, and return how it failed before."""
    broken = unpack(wheel, folder / "before")
    failure = run_script(env, load_op(broken, member) + script, "local")
    assert not failure.passed
    fixed, result = fix(wheel, env, folder / "out", *options)
    site = unpack(fixed, folder / "after")
    assert_passes(env, load_op(site, member) + script)
    return failure.output, site, result


def failure_a_builds():
    """Every link style with every linker, with and without a runtime; the compilers take turns."""
    for number, (style, runtime, linker) in enumerate(product(STYLES, (False, True), LINKERS)):
        sample = linker == "bfd" and (style, runtime) in IN_CI
        compiler, flags = COMPILERS[0 if sample else (number + number // 6) % 4]
        if "-fcf-protection" in flags:
            flags += ("-Wl,--gc-sections", "-Wl,-z,now", *[RELR] * (linker != "gold"))
        tools = Toolchain("x86_64", compiler, linker, flags)
        marks = [pytest.mark.corpus, *[pytest.mark.sample] * sample]
        name = f"{style}-{'with' if runtime else 'no'}-runtime-{compiler}-{linker}{flags[0]}"
        yield pytest.param(style, runtime, tools, id=name, marks=marks)


@pytest.mark.parametrize(("style", "runtime", "tools"), list(failure_a_builds()))
def test_embedded_messages(style, runtime, tools, tmp_path):
    env = tensorflow("2.15.1")
    flags = ["-fvisibility=hidden"] * (style == "hidden")
    copy = message_objects(env, tools, *flags)
    if runtime:
        compiler, level = ("g++", "-O2") if tools.compiler == "gcc" else ("clang++-16", "-O0")
        copy.append(static_protobuf(compiler, (level, *flags)))
    own = [op_object(env, tools, "message_op.cc", *flags)]
    op = tools.link_copy(tmp_path / "build/_op.so", own, copy, style, *link_flags(env), keep="none")
    failure, _, result = before_and_after(env, make_wheel(tmp_path, {OP: op}), DESCRIBE, tmp_path)
    assert ("different type" if runtime else "File already exists in database") in failure
    assert ("error", "split-runtime") in codes(result)
    assert ("relink" in result["changes"][0]["actions"]) == (style != "exported")


def default_string_wheel(env, style, tools, folder, *link):
    flags = ["-fvisibility=hidden"] * (style == "hidden")
    own, copy = (
        [op_object(env, tools, name, *flags)]
        for name in ("default_string_op.cc", "default_string.cc")
    )
    link = (*link_flags(env), *link)
    op = tools.link_copy(folder / "build/_op.so", own, copy, style, *link, keep="none")
    return make_wheel(folder, {OP: op})


@pytest.mark.parametrize(
    ("style", "tools"),
    [
        pytest.param("exported", Toolchain(), marks=pytest.mark.slow),
        pytest.param("version-script", Toolchain(), marks=pytest.mark.slow),
        *(
            pytest.param(style, Toolchain("x86_64", *tools), marks=pytest.mark.corpus)
            for style in ("symbolic", "hidden")
            for tools in (("gcc", "gold", ("-O2",)), ("clang", "lld", ("-O2",)))
        ),
    ],
    ids=str,
)
def test_second_default_string(style, tools, tmp_path):
    env = tensorflow("2.11.1")
    wheel = default_string_wheel(env, style, tools, tmp_path)
    failure, _, result = before_and_after(env, wheel, FRESH_NAME, tmp_path)
    assert re.search("leaked/leaked|invalid pointer|invalid size|double free|exit -", failure)
    assert ("error", "split-runtime") in codes(result)


@pytest.mark.parametrize(
    "style",
    [
        pytest.param("symbolic", marks=pytest.mark.slow),
        pytest.param("hidden", marks=pytest.mark.corpus),
    ],
)
def test_unoptimised_second_default_string_needs_the_map_that_the_refusal_names(style, tmp_path):
    """Nothing else shows whose initialiser it is, and it sets a static in protobuf's namespace."""
    env, tools = tensorflow("2.11.1"), Toolchain("x86_64", "gcc", "gold", ("-O0",))
    linker_map = tmp_path / "op.map"
    wheel = default_string_wheel(
        env, style, tools, tmp_path, f"-Wl,-Map={linker_map},--no-demangle"
    )
    refusal = refused(wheel, env, tmp_path / "refused")[0]
    assert "uses google::protobuf::internal::constructed, state of the copy" in refusal["message"]
    assert "--debug-file" in refusal["at_source"]
    options = ("--debug-file", linker_map)
    _, _, result = before_and_after(env, wheel, FRESH_NAME, tmp_path, options=options)
    assert len(result["changes"][0]["retired"]) == 1


@pytest.mark.corpus
def test_hidden_default_string_is_no_longer_freed_under_valgrind(tmp_path):
    env = tensorflow("2.11.1")
    wheel = default_string_wheel(env, "hidden", Toolchain(), tmp_path)
    fixed, _ = fix(wheel, env, tmp_path / "out")
    valgrind = ("valgrind", "-q", "--undef-value-errors=no", "--read-inline-info=no")
    runs = [
        run_script(env, load_op(site, OP) + FRESH_NAME, "local", wrapper=valgrind, timeout=1800)
        for site in (unpack(wheel, tmp_path / "before"), unpack(fixed, tmp_path / "after"))
    ]
    assert "Invalid free" in runs[0].output
    assert "Invalid free" not in runs[1].output
    assert runs[1].passed, runs[1].output[-2000:]


def reader_op(env, folder, *link):
    tools = Toolchain()
    return tools.link(folder / "build/_op.so", op_object(env, tools, "reader_op.cc"), *link)


@pytest.mark.slow
def test_symbol_from_another_tensorflow_library(tmp_path):
    env = tensorflow("2.15.1")
    wheel = make_wheel(tmp_path, {OP: reader_op(env, tmp_path, *link_flags(env))})
    failure, _, result = before_and_after(env, wheel, RECORDS_READ, tmp_path)
    assert "undefined symbol: _ZTIN10tensorflow10ReaderBaseE" in failure
    (change,) = result["changes"]
    assert change["after"]["needed"] == [*change["before"]["needed"], "libtensorflow_cc.so.2"]


@pytest.mark.slow
def test_op_linked_without_the_framework_loads_in_either_order(tmp_path):
    env = tensorflow("2.15.1")
    wheel = make_wheel(tmp_path, {f"demo-1.0.data/platlib/{OP}": reader_op(env, tmp_path)})
    member = f"demo-1.0.data/platlib/{OP}"
    failure, site, _ = before_and_after(env, wheel, RECORDS_READ, tmp_path, member)
    assert "undefined symbol" in failure

    installed = site / "demo-1.0.data/platlib"
    (installed / "tensorflow").symlink_to(package_folder(env))
    script = f"""
import ctypes
ctypes.CDLL({str(installed / OP)!r})
import tensorflow as tf
from tensorflow.python.eager import context, execute
context.ensure_initialized()
assert execute.execute(b"RecordsRead", 1, [], None, context.context())[0].numpy() == 40
"""
    assert_passes(env, script, modes=[None])


@pytest.mark.slow
def test_tensorflow_grafted_by_auditwheel(tmp_path):
    env, tools = tensorflow("2.11.1"), Toolchain()
    op = tools.link(
        tmp_path / "_op.so", op_object(env, tools, "default_string_op.cc"), *link_flags(env)
    )
    variables = {
        "LD_LIBRARY_PATH": str(package_folder(env)),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.defpath]),
    }
    built = make_wheel(tmp_path, {OP: op}, tag="py3-none-linux_x86_64")
    run(
        sys.executable,
        "-m",
        "auditwheel",
        "repair",
        "-z1",
        "-w",
        tmp_path / "graft",
        built,
        env=variables,
    )
    (wheel,) = (tmp_path / "graft").glob("*.whl")
    assert any("libtensorflow_framework-" in name for name in members(wheel))

    failure, site, result = before_and_after(env, wheel, FRESH_NAME, tmp_path)
    assert "has no attribute 'fresh_name'" in failure
    assert ("error", "grafted-tensorflow") in codes(result)
    assert not list(site.rglob("libtensorflow*"))


@pytest.mark.slow
def test_demonstration_wheel(tmp_path):
    env = tensorflow("2.21.0")
    (wheel,) = (ROOT / "testdata/wheels").glob("*.whl")
    script = "import checksum_op\nassert checksum_op.checksum().numpy() == 0xE3069283"
    broken = unpack(wheel, tmp_path / "before")
    assert "undefined symbol: TF_" in run_script(env, script, "local", broken).output
    assert "AssertionError" in run_script(env, script, "global", broken).output
    fixed, _ = fix(wheel, env, tmp_path / "out")
    assert_passes(env, script, unpack(fixed, tmp_path / "after"))
