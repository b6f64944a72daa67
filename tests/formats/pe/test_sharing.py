"""Sharing a copy with a linker map, run under Wine before and after."""

import re

import pytest

from tests.formats.pe import build
from tests.formats.pe.build import CHECKS, COMMON, INTERNAL, OP, mini_tensorflow, op
from tests.formats.pe.opinions import assert_well_formed, imports_of
from tests.formats.pe.wine import host, right, verdicts
from tests.support.cache import run
from tests.support.command import codes, fix, refused, report
from tests.support.wheels import members, unpack

pytestmark = pytest.mark.slow

RUNTIME, BOTH = ["runtime.cc"], ["runtime.cc", "messages.cc"]
USES_MESSAGE = "CHECK(uses) { NewOpDef()->Clear(); return true; }\n"


def repaired(library, mini, folder, *arguments):
    wheel = build.wheel(folder, {OP: library})
    arguments = ("--debug-file", library.with_suffix(".map"), *arguments)
    fixed, result = fix(wheel, mini.site, folder / "out", *arguments)
    assert ("error", "split-runtime") in codes(result)
    return fixed, unpack(fixed, folder / "site") / OP, result


def test_failure_b_frees_a_static_before_and_not_after(tmp_path):
    mini, library = mini_tensorflow(), op(tmp_path / "_op.dll", "references.cc", RUNTIME)
    before = host(*mini.libraries, library, "heap", WINEDEBUG="-all,warn+heap")
    assert before.stdout == "heap wrong\n" and "warn:heap" in before.stderr

    fixed, library_after, _ = repaired(library, mini, tmp_path)
    after = host(*mini.libraries, library_after, "heap", WINEDEBUG="-all,warn+heap")
    assert after.stdout == "heap right\n" and "warn:heap" not in after.stderr

    for debug in ((), ("--debug-file", library.with_suffix(".map"))):
        again, result = fix(fixed, mini.site, tmp_path / f"again{len(debug)}", *debug)
        assert members(again) == members(fixed)
        assert ("info", "private-copy") in codes(result)
        report("check", fixed, "--tensorflow", mini.site, "--strict", *debug)


@pytest.mark.parametrize(
    ("layout", "embeds", "flags", "options"),
    [
        ("old", RUNTIME, [], []),
        ("old", BOTH, ["-O0"], ["/opt:noref", "/Brepro"]),
        # The preferred base is TensorFlow's own in each case, so the loader relocates the op.
        ("new", BOTH, ["-Os", "-ffunction-sections", "-fdata-sections"], ["/opt:ref,icf"]),
    ],
)
def test_every_reference_ends_in_tensorflow(layout, embeds, flags, options, tmp_path):
    mini = mini_tensorflow(layout)
    provider = INTERNAL if layout == "old" else COMMON
    library = op(tmp_path / "_op.dll", "references.cc", embeds, flags, options, provider)
    before = verdicts(*mini.libraries, library, *CHECKS)
    assert {check for check in CHECKS if before[check] != "wrong"} == {"registered", "started_once"}

    _, after, result = repaired(library, mini, tmp_path)
    assert verdicts(*mini.libraries, after, *CHECKS) == right(*CHECKS)
    (change,) = result["changes"]
    assert change["after"]["initialisers"] == 1 < change["before"]["initialisers"]
    assert_well_formed(after)
    assert {name for name in imports_of(after) if "tensorflow" in name} == {provider}


def test_shrinking_leaves_traps_where_the_copy_was(tmp_path):
    mini, library = mini_tensorflow(), op(tmp_path / "_op.dll", "references.cc", BOTH)
    _, after, result = repaired(library, mini, tmp_path, "--shrink")
    assert verdicts(*mini.libraries, after, *CHECKS) == right(*CHECKS)
    assert result["changes"][0]["saved_bytes"] > 0
    assert_well_formed(after)
    line = re.search(r"\?PoolSize\S+ +(\w+)", library.with_suffix(".map").read_text())
    span = (f"--start-address=0x{line[1]}", f"--stop-address={int(line[1], 16) + 1}")
    assert "int3" in run("llvm-objdump-16", "-d", *span, after)


def test_a_sibling_follows_the_copy_that_it_imported(tmp_path):
    mini = mini_tensorflow()
    names = build.public_names(build.compile_object("runtime.cc"))
    exports = [f"/export:{name.replace(' ', ',')}" for name in names]
    library = op(tmp_path / "_op.dll", USES_MESSAGE, RUNTIME, options=exports)
    source = "CHECK(call) { int id = LookInside().next_id(); return NextId() == id + 1; }"
    user = build.link(
        tmp_path / "user.dll",
        build.compile_object(source),
        build.import_library("_op.dll", names),
        build.import_library(INTERNAL, build.public_names(build.compile_object("core.cc"))),
    )
    assert verdicts(*mini.libraries, library, user, "call")["call"] == "wrong"

    wheel = build.wheel(tmp_path, {OP: library, "demo/user.dll": user})
    fixed, _ = fix(wheel, mini.site, tmp_path / "out", "--debug-file", tmp_path / "_op.map")
    site = unpack(fixed, tmp_path / "site")
    words = (site / OP, "uses", site / "demo/user.dll", "call")
    assert verdicts(*mini.libraries, *words) == right("uses", "call")


# What MSVC writes and clang does not.
SWITCH = r"""
extern "C" int Switch(long long);
CHECK(table) { int id = LookInside().next_id(); return Switch(1) == id + 1; }
asm(R"(.text
.globl Switch
Switch: lea __ImageBase(%rip), %rdx
  mov .Ltable@IMGREL(%rdx,%rcx,4), %ecx
  add %rdx, %rcx
  jmp *%rcx
.Lzero: xor %eax, %eax
  ret
.Lone: jmp "?NextId@internal@protobuf@google@@YAHXZ"
.Ltable: .long .Lzero@IMGREL, .Lone@IMGREL, 0x06060606
)");
"""
INDEXED = r"""
extern "C" int Indexed(long long);
CHECK(indexed) { return Indexed(0); }
asm(R"(.text
.globl Indexed
Indexed: lea __ImageBase(%rip), %rdx
  mov "?allocations@internal@protobuf@google@@3HA"@IMGREL(%rdx,%rcx,4), %eax
  ret
)");
"""
# An unwind map of the kind that __CxxFrameHandler4 reads names a destructor, with no funclet.
UNWOUND = r"""
extern "C" void Guarded();
CHECK(unwound) {
  int id = LookInside().next_id();
  try { Guarded(); } catch (int) {}
  return *LookInside().allocations == id + 1;
}
asm(R"(.text
.globl Guarded
.seh_proc Guarded
Guarded: .seh_handler __CxxFrameHandler4, @unwind, @except
  sub $40, %rsp
  .seh_stackalloc 40
  .seh_endprologue
  call "?Fail@internal@protobuf@google@@YAXH@Z"
  int3
.seh_handlerdata
  .long .Linfo@IMGREL
.Linfo: .byte 8
  .long .Lunwind@IMGREL, .Lstates@IMGREL
.Lunwind: .byte 2, 10
  .long "??1Lock@internal@protobuf@google@@QEAA@XZ"@IMGREL
  .byte 64
.Lstates: .byte 2, 0, 2
.text
.seh_endproc
)");
"""


def test_jump_tables_and_compressed_unwind_maps_as_msvc_writes_them(tmp_path):
    mini = mini_tensorflow()
    handler = build.import_library("vcruntime140_1.dll", ["__CxxFrameHandler4"])
    library = op(tmp_path / "_op.dll", USES_MESSAGE + SWITCH + UNWOUND, RUNTIME, options=[handler])
    before = verdicts(*mini.libraries, library, "table", "unwound")
    assert before == {"table": "wrong", "unwound": "wrong", "exit": 0}
    _, after, _ = repaired(library, mini, tmp_path)
    assert verdicts(*mini.libraries, after, "table", "unwound") == right("table", "unwound")


def test_no_return_address_holds_a_jump(tmp_path):
    """Windows would take it for a tail call, and unwind wrongly. Wine 8 would not."""
    source = USES_MESSAGE + "CHECK(f) { Version(); return allocations; }"
    _, after, _ = repaired(op(tmp_path / "_op.dll", source, RUNTIME), mini_tensorflow(), tmp_path)
    listing = run("llvm-objdump-16", "-d", "--no-show-raw-insn", after)
    body = listing.partition("<f>:")[2].partition("retq")[0]
    operations = [line.split()[1] for line in body.splitlines()[1:-1]]
    assert "jmp" in operations and operations[operations.index("callq") + 1] == "nop"


CALLBACK = """
static void Callback() { fixed_address_empty_string.size = 1; }
#pragma section(".CRT$XLB", read)
extern "C" __declspec(allocate(".CRT$XLB")) void (*const callback)() = Callback;
static volatile int own;
CHECK(counts) { return ++own; }
"""
THREAD_POINTER = """
thread_local int* volatile pointer = &allocations;
CHECK(f) { return *pointer; }
"""


@pytest.mark.parametrize(
    ("source", "flags", "options", "words"),
    [
        ("CHECK(f) { return PoolSize(); }", [], [], "::pool, state of the copy that TensorFlow"),
        ("CHECK(f) { return ShutdownData(); }", [], [], "::functions, state of the copy"),
        ("CHECK(f) { return ThreadCache(); }", [], [], "::thread_cache, state of the copy"),
        (INDEXED, [], [], "Indexed takes an address that may mean"),
        (CALLBACK, [], [], "from a TLS callback"),
        (THREAD_POINTER, [], [], "a thread-local variable starts as a pointer"),
        ("CHECK(f) { return NextId() + allocations++; }", ["-flto"], [], "link-time optimised"),
        ('extern "C" void _malloc_dbg() {}', [], [], "the debug C runtime"),
        ("", [], ["/guard:cf"], "Control Flow Guard"),
        ("", [], ["/integritycheck"], "only with a valid signature"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "",
)
def test_what_cannot_be_shown_safe_is_refused(source, flags, options, words, tmp_path):
    library = op(tmp_path / "_op.dll", USES_MESSAGE + source, RUNTIME, flags, options)
    arguments = ("--debug-file", library.with_suffix(".map"))
    wheel = build.wheel(tmp_path, {OP: library})
    first, *_ = refused(wheel, mini_tensorflow().site, tmp_path / "out", *arguments)
    assert first["code"] == "repair-refused" and words in first["message"]


def test_a_target_that_does_not_export_the_state_is_refused(tmp_path):
    library = op(tmp_path / "_op.dll", "references.cc", RUNTIME)
    wheel, mini = build.wheel(tmp_path, {OP: library}), mini_tensorflow(without="growth")
    first, *_ = refused(wheel, mini.site, tmp_path / "out", "--debug-file", tmp_path / "_op.map")
    assert "growth, state of the copy that TensorFlow does not export" in first["message"]
    assert "import library" in first["at_source"]


@pytest.mark.parametrize(
    ("pattern", "replacement", "words"),
    [
        (r"(?s)(Static symbols.*?\n) 0002.*", r"\1", "lists no static variables"),
        (r".*_GLOBAL__sub_I_runtime.*\n", "", "does not name the initialiser"),
        (r"( address .*)own.obj", r"\1runtime.obj", "is the copy's or the wheel's"),
    ],
    ids=["no-variables", "no-initialiser", "two-objects-of-one-name"],
)
def test_a_map_that_leaves_doubt_is_refused(pattern, replacement, words, tmp_path):
    source = USES_MESSAGE + "CHECK(address) { return allocations; }\nCHECK(z) { return starts; }"
    library, link_map = op(tmp_path / "_op.dll", source, RUNTIME), tmp_path / "_op.map"
    link_map.write_text(re.sub(pattern, replacement, link_map.read_text()))
    wheel = build.wheel(tmp_path, {OP: library})
    first, *_ = refused(wheel, mini_tensorflow().site, tmp_path / "out", "--debug-file", link_map)
    assert words in first["message"]


def test_without_its_own_map_the_refusal_says_what_to_pass(tmp_path):
    stamp = ["/timestamp:1700000000"]
    library = op(tmp_path / "_op.dll", "references.cc", RUNTIME, options=stamp)
    other = op(tmp_path / "other/_op.dll", "references.cc", RUNTIME, ["-O0"], stamp)
    wheel = build.wheel(tmp_path, {OP: library})
    for arguments, words in (
        ((), "it has no symbols"),
        (("--debug-file", other.with_suffix(".map")), "no --debug-file is its linker map"),
    ):
        first, *_ = refused(wheel, mini_tensorflow().site, tmp_path / "out", *arguments)
        assert words in first["message"]
        assert "/MAP" in first["at_source"] and "--debug-file" in first["at_source"]
