"""Failure A under emulation, and the repairs that must be refused."""

import re
import shutil

import pytest

from tests.formats.macho.build import (
    ARM,
    BOTH_FORMATS,
    FRAMEWORK,
    OP,
    SOURCES,
    Build,
    install,
    site_with,
    universal,
)
from tests.formats.macho.dyld import Process
from tests.formats.macho.repair import assert_settled, repaired
from tests.formats.macho.tools import objdump
from tests.support.cache import run
from tests.support.command import codes, refused
from tests.support.wheels import make_wheel

slow = pytest.mark.slow
CROSSING = re.findall(r"^CHECK\((\w+)\)", (SOURCES / "references.cc").read_text(), re.MULTILINE)
HEALTHY = ["registered", "shares_header_state"]
ALL_RIGHT = dict.fromkeys(CROSSING + HEALTHY, True)
USING = "using namespace google::protobuf::internal; using namespace tensorflow;\n"


def verdicts(site, arch="arm64", checks=ALL_RIGHT, tensorflow_first=True):
    process = Process(arch)
    if tensorflow_first:
        process.open(site / "tensorflow" / FRAMEWORK)
    return process.verdicts(process.open(site / OP, local=True), checks)


def assert_fails_as_published(found):
    assert found["frees_their_message"] == "pointer being freed was not allocated"
    assert found["they_free_its_message"] == "pointer being freed was not allocated"
    assert [name for name, verdict in found.items() if verdict is True] == HEALTHY


def test_a_static_is_freed_before_the_repair_and_not_after(build, tmp_path):
    site, wheel = build.tensorflow(), build.wheel(tmp_path, {OP: build.embedding_op()})
    assert_fails_as_published(verdicts(install(wheel, site, tmp_path / "before"), build.arch))
    after, result = repaired(wheel, site, tmp_path, apple=build != ARM)
    assert ("error", "split-runtime") in codes(result)
    assert verdicts(after, build.arch) == ALL_RIGHT
    assert verdicts(after, build.arch, tensorflow_first=False) == ALL_RIGHT


@pytest.mark.parametrize("build", BOTH_FORMATS, ids=str)
def test_shrinking_leaves_traps_where_the_copy_was(build, tmp_path):
    library = build.embedding_op()
    site, wheel = build.tensorflow(), build.wheel(tmp_path, {OP: library})
    after, result = repaired(wheel, site, tmp_path, "--shrink", apple=build != ARM)
    assert verdicts(after, build.arch) == ALL_RIGHT
    assert result["changes"][0]["saved_bytes"] > 0
    start = int(re.search(r"(\w+) T \w+AddFile", run("llvm-nm-16", library))[1], 16)
    span = (f"--start-address={start}", f"--stop-address={start + 4}")
    assert "udf" in run("llvm-objdump-16", "-dz", *span, after / OP)
    assert_settled(tmp_path, site)


@slow
@pytest.mark.parametrize(
    ("build", "flags", "link"),
    [
        (ARM, (), ()),
        (ARM, ("-fvisibility=hidden",), ()),
        (Build("x86_64", "chained"), ("-fvisibility=hidden",), ()),
        (Build(linker="ld64"), ("-O0", "-g"), ()),
        (Build("x86_64"), ("-O0",), ()),
        (Build(fixups="chained", linker="ld64"), ("-Oz",), ("-dead_strip",)),
        (Build(linker="ld64"), (), ("-flat_namespace",)),
    ],
    ids=str,
)
def test_other_ways_to_compile_and_link(build, flags, link, tmp_path):
    site = build.tensorflow()
    wheel = build.wheel(tmp_path, {OP: build.embedding_op(flags=flags, link=link)})
    after, _ = repaired(wheel, site, tmp_path, apple=True)
    assert verdicts(after, build.arch) == ALL_RIGHT
    assert_settled(tmp_path, site)


@slow
def test_each_half_of_a_universal_wheel_is_repaired(tmp_path):
    builds = (Build("x86_64"), Build(fixups="chained"))
    site = site_with({FRAMEWORK: universal(*(build.framework for build in builds))})
    files = {OP: universal(*(build.embedding_op() for build in builds))}
    wheel = make_wheel(tmp_path, files, tag="py3-none-macosx_12_0_universal2")
    before = install(wheel, site, tmp_path / "before")
    after, _ = repaired(wheel, site, tmp_path, apple=True)
    for build in builds:
        assert_fails_as_published(verdicts(before, build.arch))
        assert verdicts(after, build.arch) == ALL_RIGHT
    assert_settled(tmp_path, site)


@slow
@pytest.mark.parametrize("build", BOTH_FORMATS, ids=str)
def test_a_sibling_that_imported_the_copy_follows_it_to_tensorflow(build, tmp_path):
    holder = build.link("op.cc", "runtime.cc", "messages.cc", build.framework, name="libcopy.dylib")
    user = USING + 'extern "C" int next() { return NextId(); }'
    files = {
        OP: build.link(user, holder, "-rpath", "@loader_path"),
        "demo/ops/libcopy.dylib": holder,
    }
    after, _ = repaired(build.wheel(tmp_path, files), build.tensorflow(), tmp_path)
    process = Process()
    op = process.open(after / OP)
    framework = process.open(after / "tensorflow" / FRAMEWORK)
    assert process.call(framework, "_ZN6google8protobuf8internal6NextIdEv") == 1
    assert process.call(op, "next") == 2


@slow
def test_a_caught_type_is_tensorflows(tmp_path):
    catching = USING + "CHECK(f) { try { LookInside(); } catch (OpDef&) { return 0; } return 1; }"
    wheel = ARM.wheel(tmp_path, {OP: ARM.embedding_op(catching)})
    after, _ = repaired(wheel, ARM.tensorflow(), tmp_path)
    bound = r"__got .* libtensorflow_framework +__ZTIN10tensorflow5OpDefE"
    assert re.search(bound, objdump(after / OP, "--bind"))


def reasons(op, tmp_path, *arguments):
    wheel = ARM.wheel(tmp_path, {OP: op})
    found = refused(wheel, ARM.tensorflow(), tmp_path / "refused", *arguments)
    return " ".join(f["message"] for f in found if f["code"] == "repair-refused")


@slow
def test_a_stripped_library_needs_its_unstripped_self(tmp_path):
    unstripped = ARM.embedding_op()
    stripped = shutil.copy(unstripped, tmp_path / "stripped")
    run("llvm-strip-16", "-x", stripped)
    assert "no symbol table" in reasons(stripped, tmp_path)
    other = ARM.embedding_op(flags=("-O0",))
    assert "no symbol table" in reasons(stripped, tmp_path, "--debug-file", other)
    wheel = ARM.wheel(tmp_path, {OP: stripped})
    after, _ = repaired(wheel, ARM.tensorflow(), tmp_path, "--debug-file", unstripped)
    assert verdicts(after) == ALL_RIGHT


@slow
@pytest.mark.parametrize("debug", [(), ("-g",)], ids=["inferred", "debug-map"])
def test_state_that_tensorflow_does_not_export_is_refused(debug, tmp_path):
    own = USING + "CHECK(f) { return Unexported() == LookInside().ops; }"
    op = ARM.embedding_op(own, flags=("-DUNEXPORTED", *debug))
    assert "last_id, state of the copy" in reasons(op, tmp_path)


@slow
@pytest.mark.parametrize("flags", [(), ("-g",)], ids=["symbols", "debug-map"])
def test_an_own_initialiser_just_after_the_copy_survives(flags, tmp_path):
    own = USING + "static int id = NextId(); CHECK(f) { return id + 1 == LookInside().next_id(); }"
    wheel = ARM.wheel(tmp_path, {OP: ARM.embedding_op(own, flags=flags, copy_first=True)})
    after, _ = repaired(wheel, ARM.tensorflow(), tmp_path)
    assert verdicts(after, checks=["f"]) == {"f": True}


@slow
def test_an_address_that_may_be_an_anonymous_constant_keeps_its_bytes(tmp_path):
    own = (
        USING + "const int* volatile at = kPrimes + 2; CHECK(f) { return LookInside(), *at == 5; }"
    )
    after, _ = repaired(
        ARM.wheel(tmp_path, {OP: ARM.embedding_op(own)}), ARM.tensorflow(), tmp_path
    )
    assert verdicts(after, checks=["f"]) == {"f": True}


@slow
def test_an_address_that_outlined_code_completes_is_refused(tmp_path):
    name, helper = "__ZN6google8protobuf8internal8countersE", "_OUTLINED_FUNCTION_0"
    lines = [".text", ".p2align 2", ".globl _f", f"_f: adrp x0, {name}@PAGE", f"b {helper}"]
    lines += [f"{helper}: add x0, x0, {name}@PAGEOFF", "ret"]
    own = 'namespace { asm("' + r"\n".join(lines) + '"); }'
    assert "outlined code completes" in reasons(ARM.embedding_op("op.cc", own), tmp_path)


REGISTRY = """namespace tsl { struct Disk { virtual int Kind() = 0; }; bool Add(Disk* (*)()); }"""
ADD = (
    """namespace tsl { int added; bool Add(Disk* (*make)()) { return added += make()->Kind(); } }"""
)
REGISTRAR = """namespace tsl { namespace { struct %s : Disk { int Kind() { return 1; } }; }
static bool done = Add([]() -> Disk* { return new %s; }); }"""


@slow
@pytest.mark.parametrize("name", ["Ram", "Tape"], ids=["tensorflows", "own"])
def test_an_initialiser_is_known_by_the_class_that_it_registers(name, tmp_path):
    theirs = ("runtime.cc", "messages.cc", "core.cc", REGISTRY + ADD)
    framework = ARM.link(*theirs, REGISTRY + REGISTRAR % ("Ram", "Ram"), name=FRAMEWORK)
    site = site_with({FRAMEWORK: framework})
    own = ("op.cc", "references.cc", REGISTRY + REGISTRAR % (name, name), REGISTRY + ADD)
    op = ARM.link(*own, "runtime.cc", "messages.cc", framework)
    wheel = ARM.wheel(tmp_path, {OP: op})
    if name == "Ram":
        said = str(refused(wheel, site, tmp_path / "out"))
        assert "(anonymous namespace)::Ram, which TensorFlow has too" in said
    else:
        assert verdicts(repaired(wheel, site, tmp_path)[0]) == ALL_RIGHT
