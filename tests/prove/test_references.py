"""Each kind of reference into a copy, as each compiler and linker writes it."""

from itertools import product

import pytest

from tests.support.command import codes, fix, report
from tests.support.mini import CHECKS, OP, embedding_op, mini_tensorflow, right, source
from tests.support.toolchain import LINKERS, RELR, STYLES, Toolchain

SECTIONS = ("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections")
HARDENED = {"x86_64": "-fcf-protection", "aarch64": "-mbranch-protection=standard"}


def case(arch, compiler, linker, flags, style, *marks):
    tools = Toolchain(arch, compiler, linker, flags)
    return pytest.param(tools, style, id=f"{style}-{tools}", marks=marks)


def cases():
    """All combinations for the corpus run, and every thirteenth of them for each CI run."""
    combinations = product(HARDENED, ("gcc", "clang"), LINKERS, ("-O0", "-O2"), STYLES)
    for number, (arch, compiler, linker, level, style) in enumerate(combinations):
        marks = [pytest.mark.corpus, *[pytest.mark.sample] * (number % 13 == 0)]
        yield case(arch, compiler, linker, (level,), style, *marks)
    for arch, (compiler, linker) in product(HARDENED, (("gcc", "bfd"), ("clang", "lld"))):
        flags = ("-O2", *SECTIONS, "-Wl,-z,now", HARDENED[arch])
        # GNU ld 2.40 writes DT_RELR for x86_64 only.
        flags += (RELR,) if linker == "lld" or arch == "x86_64" else ()
        yield case(arch, compiler, linker, flags, "hidden")
        # Each CI run has each architecture and each compiler once.
        mark = pytest.mark.slow if (arch == "x86_64") == (compiler == "gcc") else pytest.mark.corpus
        for style in ("exported", "symbolic", "version-script"):
            yield case(arch, compiler, linker, flags, style, mark)
        for extra in ("-fno-plt", "-ftls-model=initial-exec", "-Wl,--hash-style=sysv", "-Os"):
            yield case(arch, compiler, linker, ("-O2", extra), "hidden", mark)
    for dialect, arch in (("gnu2", "x86_64"), ("trad", "aarch64")):
        flags = ("-O2", f"-mtls-dialect={dialect}")
        yield case(arch, "gcc", "bfd", flags, "version-script", pytest.mark.slow)


@pytest.mark.parametrize(("tools", "style"), list(cases()))
def test_every_reference_ends_in_tensorflow(tools, style, tmp_path):
    # Only a framework that is compiled so too has its thread-locals at a fixed offset.
    mini = mini_tensorflow(tools.arch, flags=tuple(f for f in tools.flags if "initial-exec" in f))
    op = embedding_op(tmp_path / "build/_op.so", tools, style)
    for check in set(CHECKS) - {"registered", "started_once"} if style == "hidden" else ["call"]:
        assert mini.run("local", op, check) != right(check), check

    wheel = mini.wheel(tmp_path, {OP: op})
    fixed, result = fix(wheel, mini.site, tmp_path / "out")
    assert ("error", "split-runtime") in codes(result)
    (change,) = result["changes"]
    assert bool(change["relinked"]) == (style != "exported")
    assert change["after"]["initialisers"] == change["before"]["initialisers"] - 2

    site = mini.install(fixed, tmp_path / "site")
    for mode in ("local", "global", "none"):
        assert mini.run(mode, site / OP, *CHECKS) == right(*CHECKS), mode
    report("check", fixed, "--tensorflow", mini.site, "--strict")


@pytest.mark.parametrize("linker", LINKERS)
def test_own_initialiser_runs_although_the_copy_calls_into_its_object_file(linker, tmp_path):
    """A version script makes inline functions local symbols, which any object file may use."""
    mini = mini_tensorflow()
    text = """
static bool done = LookInside().history[0] = 5;
CHECK(ran) { return LookInside().history[0] == 5 && OpDef().name == internal::DefaultText(); }
"""
    tools = Toolchain(linker=linker, flags=("-O0",))
    op = embedding_op(tmp_path / "build/_op.so", tools, "version-script", [source(tmp_path, text)])
    fixed, _ = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    assert mini.run("local", mini.install(fixed, tmp_path / "site") / OP, "ran") == right("ran")
