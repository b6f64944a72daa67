"""Dependencies, rpaths, a bundled TensorFlow, header room and signatures."""

import struct

import pytest

from tests.formats.macho.build import ARM, BOTH_FORMATS, CC, FRAMEWORK, OP, RPATH, Build, install
from tests.formats.macho.dyld import Failure, Process
from tests.formats.macho.repair import assert_settled, repaired
from tests.formats.macho.tools import code_directory, load_commands, objdump, signature_holds
from tests.support.command import codes, findings, fix, refused, report, tfrepair, withheld

slow = pytest.mark.slow
READER = 'extern "C" int read() { tensorflow::LookInside(); return tensorflow::ReaderBase(); }'
BUNDLED = f"demo/.dylibs/{FRAMEWORK}"
BUNDLED_AS = f"@loader_path/../.dylibs/{FRAMEWORK}"
OLD_FRAMEWORK = ("runtime.cc", "messages.cc", "core.cc")


def call(site, name, arch="arm64", first=()):
    process = Process(arch)
    for library in first:
        process.open(site / "tensorflow" / library)
    return process.call(process.open(site / OP, local=True), name) & 0xFF


def grafted_wheel(build, folder, *inputs, extra=()):
    bundled = build.link(*OLD_FRAMEWORK, *extra, "-install_name", BUNDLED_AS, name=FRAMEWORK)
    return build.wheel(folder, {OP: build.link("op.cc", bundled, *inputs), BUNDLED: bundled})


def ops_seen_by_tensorflow(site, arch):
    process = Process(arch)
    framework = process.open(site / "tensorflow" / FRAMEWORK)
    process.open(site / OP, local=True)
    counter = framework.file.get_symbol("__ZN10tensorflowL3opsE").value
    return process.word(framework.base + counter) & 0xFF


def test_a_bundled_tensorflow_is_removed(build, tmp_path):
    site, wheel = build.tensorflow(), grafted_wheel(build, tmp_path)
    assert ops_seen_by_tensorflow(install(wheel, site, tmp_path / "before"), build.arch) == 0
    after, result = repaired(wheel, site, tmp_path, apple=build != ARM)
    assert ("error", "grafted-tensorflow") in codes(result)
    assert not (after / BUNDLED).exists()
    assert ops_seen_by_tensorflow(after, build.arch) == 1
    assert call(after, "registered", build.arch)


@slow
def test_a_bundled_tensorflow_stays_if_the_real_one_lacks_an_import(tmp_path):
    extra = 'extern "C" int vendored() { return 1; }'
    user = 'extern "C" int vendored(); extern "C" int f() { return vendored(); }'
    wheel = grafted_wheel(ARM, tmp_path, user, extra=[extra])
    found = refused(wheel, ARM.tensorflow(), tmp_path / "out")
    assert any(f["code"] == "version-mismatch" and "vendored" in f["message"] for f in found)


@slow
@pytest.mark.parametrize("build", BOTH_FORMATS, ids=str)
def test_linking_both_tensorflows_leaves_one_load_command(build, tmp_path):
    helper = 'extern "C" int TF_Helper(); extern "C" int f() { return TF_Helper(); }'
    partial = build.link(
        *OLD_FRAMEWORK,
        "-unexported_symbol",
        "_TF_Helper",
        "-install_name",
        BUNDLED_AS,
        name=FRAMEWORK,
    )
    cc = build.tensorflow() / "tensorflow" / CC
    op = build.link("op.cc", helper, READER, partial, build.framework, cc)
    wheel = build.wheel(tmp_path, {OP: op, BUNDLED: partial})
    after, _ = repaired(wheel, build.tensorflow(), tmp_path, apple=True)
    assert objdump(after / OP, "--dylibs-used").count(FRAMEWORK) == 1
    assert [call(after, name) for name in ("registered", "f", "read")] == [1, 1, 7]


@slow
@pytest.mark.parametrize("build", BOTH_FORMATS, ids=str)
def test_an_import_that_moved_to_another_library_follows_it(build, tmp_path):
    reader = "int tensorflow::ReaderBase() { return 0; }"
    op = build.link(READER, build.link(*OLD_FRAMEWORK, reader, name=FRAMEWORK), *RPATH)
    site, wheel = build.tensorflow(), build.wheel(tmp_path, {OP: op})
    with pytest.raises(Failure, match="Symbol not found: __ZN10tensorflow10ReaderBaseEv"):
        call(install(wheel, site, tmp_path / "before"), "read", first=[CC])
    after, result = repaired(wheel, site, tmp_path, apple=True)
    assert codes(result) == {("error", "missing-dependency")}
    assert call(after, "read") == 7
    assert_settled(tmp_path, site)


@slow
@pytest.mark.parametrize("build", [Build("x86_64"), Build(linker="ld64")], ids=str)
def test_a_changed_lazy_bind_is_where_its_stub_helper_says(build, tmp_path):
    """Before macOS 12, dyld reads a lazy bind at the offset that the helper's code holds."""
    op = build.link(READER, build.framework, "-undefined", "dynamic_lookup", *RPATH)
    after, _ = repaired(build.wheel(tmp_path, {OP: op}), build.tensorflow(), tmp_path, apple=True)
    image = Process(build.arch).open(after / OP)
    file, stream = image.file, bytes(image.file.dyld_info.lazy_bind_opcodes)
    lazy = [bind for bind in file.dyld_info.bindings if bind.binding_class.name == "LAZY"]
    assert len(lazy) == 2
    for bind in lazy:
        (helper,) = struct.unpack("<Q", file.get_content_from_virtual_address(bind.address, 8))
        field = helper + (8 if build.arch == "arm64" else 1)
        (offset,) = struct.unpack("<I", file.get_content_from_virtual_address(field, 4))
        assert stream[offset] >> 4 == 7  # BIND_OPCODE_SET_SEGMENT_AND_OFFSET_ULEB
        assert stream[offset:].partition(b"\x90")[0].endswith(bind.symbol.name.encode() + b"\0")


@slow
def test_a_flat_import_works_only_after_tensorflow_until_it_is_linked(tmp_path):
    site = ARM.tensorflow()
    wheel = ARM.wheel(tmp_path, {OP: ARM.link(READER, "-undefined", "dynamic_lookup")})
    before = install(wheel, site, tmp_path / "before")
    assert call(before, "read", first=[CC]) == 7
    with pytest.raises(Failure, match="Symbol not found"):
        call(before, "read")
    after, result = repaired(wheel, site, tmp_path)
    assert codes(result) == {("warning", "missing-dependency"), ("warning", "missing-rpath")}
    assert call(after, "read") == 7


@slow
def test_a_path_straight_to_tensorflow_is_no_error(tmp_path):
    path = f"@loader_path/../../tensorflow/{FRAMEWORK}"
    op = ARM.link("op.cc", ARM.link(*OLD_FRAMEWORK, "-install_name", path, name=FRAMEWORK))
    wheel = ARM.wheel(tmp_path, {OP: op})
    assert call(install(wheel, ARM.tensorflow(), tmp_path / "site"), "registered")
    result = report("check", wheel, "--tensorflow", ARM.tensorflow())["wheels"][0]
    assert {severity for severity, _ in codes(result)} == {"warning"}


def test_a_full_header_leaves_a_warning_that_names_the_linker_flag(tmp_path):
    wheel = ARM.wheel(tmp_path, {OP: ARM.link("op.cc", ARM.framework, padding="0")})
    (finding,) = withheld(wheel, ARM.tensorflow(), tmp_path / "out")
    assert "no room" in finding["evidence"][0]
    assert (tmp_path / "out" / wheel.name).read_bytes() == wheel.read_bytes()
    assert "-headerpad_max_install_names" in finding["at_source"]


@slow
def test_a_dead_rpath_makes_room_and_no_code_moves(tmp_path):
    dead = "@loader_path/../../../_solib_darwin_arm64/_U@local_Uconfig_Utf"
    op = ARM.link("op.cc", ARM.framework, "-rpath", dead, padding="0")
    site, wheel = ARM.tensorflow(), ARM.wheel(tmp_path, {OP: op})
    with pytest.raises(Failure, match="Library not loaded"):
        call(install(wheel, site, tmp_path / "before"), "registered")
    after, _ = repaired(wheel, site, tmp_path, apple=True)
    assert call(after, "registered")
    assert objdump(after / OP, "--rpaths").split()[1:] == [RPATH[1]]
    old, new = (
        objdump(file, "-d", "--unwind-info").partition("\n")[2] for file in (op, after / OP)
    )
    assert old == new


def test_the_signature_check_accepts_the_linkers_and_sees_one_changed_byte():
    data = bytearray(ARM.framework.read_bytes())
    assert signature_holds(data)
    data[5000] ^= 1
    assert not signature_holds(data)


@slow
def test_replacing_a_real_signature_is_a_warning(tmp_path):
    data = bytearray(ARM.link("op.cc", ARM.framework).read_bytes())
    # The flags that a certificate's signature has: hardened runtime, and not ad hoc.
    struct.pack_into(">I", data, code_directory(data)[1] + 12, 0x10000)
    _, result = repaired(ARM.wheel(tmp_path, {OP: bytes(data)}), ARM.tensorflow(), tmp_path)
    assert ("warning", "signature-replaced") in codes(result)
    assert findings(result, "remaining") == []


@slow
def test_a_library_with_an_unknown_load_command_is_not_edited(tmp_path):
    data = bytearray(ARM.link("op.cc", ARM.framework).read_bytes())
    uuid = next(position for kind, position in load_commands(data) if kind == 0x1B)
    data[uuid] = 0x7F
    wheel = ARM.wheel(tmp_path, {OP: bytes(data)})
    (finding,) = withheld(wheel, ARM.tensorflow(), tmp_path / "out")
    assert "load command 0x7f" in finding["evidence"][0]


@slow
@pytest.mark.parametrize("build", [Build(linker="ld64"), Build("x86_64", "chained")], ids=str)
def test_an_executable_gets_its_rpath_and_a_signature(build, tmp_path):
    program = build.link("op.cc", "int main() { return 0; }", build.framework, kind="-execute")
    wheel = build.wheel(tmp_path, {OP: program})
    after, _ = repaired(wheel, build.tensorflow(), tmp_path, apple=True)
    assert objdump(after / OP, "--rpaths").split()[1:] == [RPATH[1]]


@slow
def test_diff_shows_the_new_dependency_and_rpath(tmp_path):
    wheel = grafted_wheel(ARM, tmp_path)
    output, _ = fix(wheel, ARM.tensorflow(), tmp_path / "out")
    shown = tfrepair("diff", wheel, output).stdout
    assert all(text in shown for text in (f"@rpath/{FRAMEWORK}", RPATH[1], BUNDLED))
