"""Weak state that dyld merges with TensorFlow's, under emulation."""

import shutil

import pytest

from tests.formats.macho.build import ARM, BOTH_FORMATS, FRAMEWORK, OP, RPATH, install, site_with
from tests.formats.macho.dyld import Failure, Process
from tests.formats.macho.repair import assert_settled, repaired
from tests.formats.macho.tools import objdump
from tests.support.cache import run
from tests.support.command import codes, findings, fix, report
from tests.support.wheels import unpack

slow = pytest.mark.slow
TENSORFLOW = f"tensorflow/{FRAMEWORK}"
CORE, TWIN = "demo/ops/libcore.dylib", "demo/_twin.so"
USER = """namespace google::protobuf::internal { long OnShutdownRun(), Hooks(); }
extern "C" long add_hook() {
  google::protobuf::internal::OnShutdownRun();
  return google::protobuf::internal::Hooks();
}"""


def hooks(site, *libraries, arch="arm64"):
    """Load them all, then add a hook through each: how many each one then counts."""
    process = Process(arch)
    images = [process.open(site / library) for library in libraries]
    return [process.call(image, "add_hook") for image in images]


def embedding_wheel(build, folder):
    """One library has protobuf, one imports it, and a third has it too and links neither."""
    core = build.link("shutdown.cc", name="libcore.dylib")
    user = build.link(USER, core, "-rpath", "@loader_path", kind="-bundle")
    return build.wheel(folder, {CORE: core, OP: user, TWIN: build.link("shutdown.cc", name="t.so")})


def test_both_load_orders_fail_before_the_repair_and_work_after(build, tmp_path):
    site, wheel = build.tensorflow(), embedding_wheel(build, tmp_path)
    before = install(wheel, site, tmp_path / "before")
    with pytest.raises(Failure, match="mutex lock failed: Invalid argument"):
        hooks(before, TENSORFLOW, OP, arch=build.arch)
    with pytest.raises(Failure, match="hang"):
        hooks(before, OP, TENSORFLOW, arch=build.arch)
    after, result = repaired(wheel, site, tmp_path, apple=build != ARM)
    assert ("error", "exposed-copy") in codes(result)
    # The wheel's libraries still count together, as they do without TensorFlow.
    assert hooks(before, OP, TWIN, arch=build.arch) == [1, 2]
    assert hooks(after, TENSORFLOW, OP, TWIN, arch=build.arch) == [1, 1, 2]
    assert hooks(after, OP, TENSORFLOW, TWIN, arch=build.arch) == [1, 1, 2]


@slow
def test_copies_of_one_generation_are_only_a_warning(tmp_path):
    site, wheel = ARM.tensorflow(abseil=False), embedding_wheel(ARM, tmp_path)
    assert hooks(install(wheel, site, tmp_path / "before"), TENSORFLOW, OP) == [1, 2]
    after, result = repaired(wheel, site, tmp_path)
    assert codes(result) - {("info", "private-copy")} == {("warning", "exposed-copy")}
    assert hooks(after, TENSORFLOW, OP) == [1, 1]
    assert_settled(tmp_path, site)


@slow
@pytest.mark.parametrize("build", BOTH_FORMATS, ids=str)
def test_a_hidden_copy_still_leaks_its_weak_variable(build, tmp_path):
    library = build.link(build.compile("shutdown.cc", "-fvisibility=hidden"))
    site, wheel = build.tensorflow(), build.wheel(tmp_path, {OP: library})
    with pytest.raises(Failure, match="mutex lock failed"):
        hooks(install(wheel, site, tmp_path / "before"), TENSORFLOW, OP)
    after, result = repaired(wheel, site, tmp_path)
    assert ("error", "exposed-copy") in codes(result)
    assert hooks(after, TENSORFLOW, OP) == hooks(after, OP, TENSORFLOW) == [1, 1]


@slow
def test_a_stripped_library_is_isolated_and_stays_stripped(tmp_path):
    library = shutil.copy(ARM.link("shutdown.cc"), tmp_path / "library")
    run("llvm-strip-16", "-x", library)
    after, _ = repaired(ARM.wheel(tmp_path, {OP: library}), ARM.tensorflow(), tmp_path, apple=True)
    assert hooks(after, TENSORFLOW, OP) == [1, 1]
    assert_settled(tmp_path, ARM.tensorflow())


@slow
@pytest.mark.parametrize("build", BOTH_FORMATS, ids=str)
def test_a_flat_namespace_library_keeps_its_own_functions(build, tmp_path):
    library = build.link("shutdown.cc", USER.replace("add_hook", "both"), "-flat_namespace")
    after, _ = repaired(build.wheel(tmp_path, {OP: library}), build.tensorflow(), tmp_path)
    process = Process()
    framework, op = process.open(after / TENSORFLOW), process.open(after / OP)
    assert [process.call(op, "both"), process.call(framework, "add_hook")] == [1, 1]
    assert "OnShutdownRun" in objdump(after / OP, "--exports-trie")


@slow
def test_strong_duplicates_alone_never_meet(tmp_path):
    library = ARM.link(
        "shutdown.cc", "-unexported_symbol", "*ShutdownData*", "-unexported_symbol", "*Hooks*"
    )
    wheel = ARM.wheel(tmp_path, {OP: library})
    assert hooks(install(wheel, ARM.tensorflow(), tmp_path / "site"), TENSORFLOW, OP) == [1, 1]
    result = report("check", wheel, "--tensorflow", ARM.tensorflow(), "--strict")["wheels"][0]
    assert codes(result) == {("info", "private-copy")}


@slow
def test_an_import_from_tensorflow_keeps_its_name_beside_a_namesake(tmp_path):
    own = 'extern "C" int shared_helper() { return 2; }'
    calling = 'extern "C" int shared_helper(); extern "C" int f() { return shared_helper(); }'
    helper = ARM.link(own, calling, "-flat_namespace", name="libcore.dylib")
    op = ARM.link(calling, ARM.framework, helper, "-rpath", "@loader_path", *RPATH)
    after, _ = repaired(ARM.wheel(tmp_path, {OP: op, CORE: helper}), ARM.tensorflow(), tmp_path)
    process = Process()
    assert process.call(process.open(after / OP), "f") == 1
    assert process.call(process.open(after / CORE), "f") == 2


@slow
def test_a_sibling_with_only_the_inline_part_of_a_library_keeps_sharing_its_state(tmp_path):
    header = "namespace zip { inline int Next() { static int last; return ++last; } int Open(); }\n"
    header += 'extern "C" int next() { return zip::Next(); }'
    library = header + "int zip::Open() { return 1; }"
    theirs = library.replace("int next(", "int TF_Next(")
    site = site_with({FRAMEWORK: ARM.link("runtime.cc", theirs, name=FRAMEWORK)})
    core = ARM.link(library, name="libcore.dylib")
    wheel = ARM.wheel(tmp_path, {CORE: core, OP: ARM.link(header, core, "-rpath", "@loader_path")})
    after, _ = repaired(wheel, site, tmp_path)
    process = Process()
    images = [process.open(after / path) for path in (TENSORFLOW, CORE, OP)]
    assert list(map(process.call, images, ("TF_Next", "next", "next"))) == [1, 1, 2]


def test_a_healthy_op_is_left_alone(tmp_path):
    wheel = ARM.wheel(tmp_path, {OP: ARM.link("op.cc", ARM.framework, *RPATH)})
    output, result = fix(wheel, ARM.tensorflow(), tmp_path / "out")
    assert findings(result) == []
    assert output.read_bytes() == wheel.read_bytes()


@pytest.mark.parametrize("build", BOTH_FORMATS, ids=str)
def test_a_renamed_weak_import_resolves_in_a_sibling_that_was_opened_locally(build, tmp_path):
    after, _ = repaired(embedding_wheel(build, tmp_path), build.tensorflow(), tmp_path)
    process = Process()
    process.open(after / TENSORFLOW)
    images = [process.open(after / path, local=True) for path in (CORE, OP)]
    assert [process.call(image, "add_hook") for image in images] == [1, 2]


@slow
def test_a_neighbours_library_of_the_same_install_name_stays_its_own(tmp_path):
    wheel = embedding_wheel(ARM, tmp_path)
    neighbour = install(wheel, ARM.tensorflow(), tmp_path / "neighbour") / OP
    after, _ = repaired(wheel, ARM.tensorflow(), tmp_path, apple=True)
    for order in ((after / OP, neighbour), (neighbour, after / OP)):
        assert hooks(tmp_path, *order) == [1, 1]


@slow
def test_a_weak_name_that_is_kept_stays_exported(tmp_path):
    library = ARM.link("shutdown.cc", name="libcore.dylib")
    exports = objdump(library, "--exports-trie").splitlines()
    name = next(line.split()[1] for line in exports if "Hooks" in line and "weak" in line)
    wheel = ARM.wheel(tmp_path, {CORE: library})
    after = unpack(
        fix(wheel, ARM.tensorflow(), tmp_path / "out", "--keep", name[1:])[0], tmp_path / "site"
    )
    assert name in Process().open(after / CORE).exports
