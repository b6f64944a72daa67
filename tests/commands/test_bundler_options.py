"""The bundlers' own options, and wheels for platforms that have no TensorFlow."""

import os
import shutil

import pytest

import tfrepair
from tests.formats.macho.build import ARM, FRAMEWORK, OP
from tests.formats.macho.tools import apple, objdump
from tests.formats.pe import build as pe
from tests.support import command
from tests.support.cache import run
from tests.support.command import assert_one_line_error
from tests.support.fakes import colliding, release_wheel, system_library
from tests.support.mini import mini_tensorflow, simple_op
from tests.support.schema import report
from tests.support.wheels import make_wheel, members, unpack

pytestmark = pytest.mark.slow
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull}


def fix(wheel, *arguments, env=OFFLINE):
    return report("fix", wheel, "-w", wheel.parent / "out", *arguments, env=env)["wheels"][0]


def test_auditwheel_gets_its_options_and_no_other_tools(tmp_path):
    extra = system_library(tmp_path / "system")
    op = simple_op(
        tmp_path / "op.so", 'extern "C" int extra();\nint a() { return extra(); }', extra
    )
    wheel = make_wheel(tmp_path, {"demo/op.so": op}, tag="py3-none-linux_x86_64")
    result = fix(
        *(wheel, "--tensorflow", mini_tensorflow().site, "--plat=manylinux_2_28_x86_64"),
        *("--only-plat", "--lib-sdir=.vendored", f"--bundler-arg=--ldpaths={extra.parent}"),
        *("--bundler-arg=delocate:--dylibs-only", "--add-path=C:\\libs", "--no-dll=libextra.so.1"),
        "--require-target-macos-version=12.0",
    )
    assert result["output"].endswith("demo-1.0-py3-none-manylinux_2_28_x86_64.whl")
    (added,) = result["bundling"]["added"]
    assert added.startswith("demo.vendored/libextra-")
    done = command.tfrepair("fix", wheel, "--bundler-arg=auditwheel:--wrong", cwd=extra.parent)
    assert_one_line_error(done, "auditwheel failed", "unrecognized arguments: --wrong")


def build(folder, target, name, text, *link):
    """A library that needs no C runtime, for any of clang's targets."""
    folder.mkdir(exist_ok=True)
    (folder / "unit.c").write_text(text)
    run(
        "clang-16",
        f"--target={target}",
        "-c",
        "unit.c",
        *["-fPIC"] * ("linux" in target),
        cwd=folder,
    )
    if "linux" in target:
        run("ld.lld-16", "-shared", "-soname", name, "-o", name, "unit.o", *link, cwd=folder)
    else:
        run("lld-link-16", "/dll", "/noentry", f"/out:{name}", "unit.o", *link, cwd=folder)
    return folder / name


def assert_bundled_but_not_examined(result, added):
    assert [name.partition("-")[0] for name in result["bundling"]["added"]] == [added]
    assert members(result["output"]).keys() >= set(result["bundling"]["added"])
    assert (result["status"], result["targets"], result["verifications"]) == ("unchanged", [], [])
    assert [(f["severity"], f["code"]) for f in result["findings"]] == [("info", "not-examined")]


@pytest.mark.parametrize(("arch", "target"), [("i686", "i686"), ("ppc64le", "powerpc64le")])
def test_a_linux_wheel_for_an_architecture_without_tensorflow(arch, target, tmp_path):
    system, target = tmp_path / "system", f"{target}-linux-gnu"
    extra = build(system, target, "libextra.so.1", "int extra() { return 1; }")
    libc = build(system, target, "libc.so.6", "")
    text = "int extra(); int call() { return extra(); }"
    op = build(system, target, "op.so", text, extra, libc, f"-rpath={system}")
    wheel = make_wheel(tmp_path, {"demo/op.so": op}, tag=f"py3-none-linux_{arch}")
    result = fix(wheel, "--verify", "--tensorflow=tensorflow-cpu==2.19.0")
    assert_bundled_but_not_examined(result, "demo.libs/libextra")
    assert "manylinux" in result["output"]


@pytest.mark.parametrize(("platform", "target"), [("win32", "i686"), ("win_arm64", "aarch64")])
def test_a_windows_wheel_without_tensorflow_and_delvewheels_options(platform, target, tmp_path):
    system, target = tmp_path / "system", f"{target}-pc-windows-msvc"
    for name in ("extra", "driver"):
        build(system, target, f"{name}.dll", f"__declspec(dllexport) int {name}() {{ return 1; }}")
    text = "int extra(), driver(); int call() { return extra() + driver(); }"
    module = build(system, target, "native.pyd", text, "extra.lib", "driver.lib")
    files = {"demo/native.pyd": module, "demo/__init__.py": ""}
    result = fix(
        *(make_wheel(tmp_path, files, tag=f"cp311-cp311-{platform}"), "--bundle", "--verify"),
        *(f"--add-path={system}", "--no-dll=driver.dll", "-L.dlls", "--exclude=/opt/lib?.dylib"),
        *("--only-plat", "--bundler-arg=delvewheel:--no-mangle-all"),
    )
    assert_bundled_but_not_examined(result, "demo.dlls/extra.dll")


def test_musl_has_no_tensorflow_unless_the_user_does(tmp_path):
    wheel = colliding(tmp_path, tag="py3-none-musllinux_1_2_x86_64")
    done = command.tfrepair("check", wheel, "--strict", env=OFFLINE)
    assert done.returncode == 0 and "no native libraries" not in done.stdout
    assert "there is no TensorFlow for musllinux_1_2_x86_64" in done.stdout
    own = tfrepair.check(wheel, tensorflow=mini_tensorflow().site)["wheels"][0]
    assert (own["status"], own["findings"]) == ("warnings", [])


@pytest.fixture
def apple_tools(tmp_path):
    """Apple's own tools, built for Linux, under the names that delocate calls."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for tool in ("otool", "install_name_tool", "lipo"):
        (folder / tool).symlink_to(apple(tool))
    (folder / "codesign").symlink_to(shutil.which("true"))  # nothing here checks a signature
    return {"PATH": f"{folder}{os.pathsep}{os.environ['PATH']}"}


def test_delocate_leaves_out_indirect_and_symbolically_linked_libraries(apple_tools, tmp_path):
    def installed(name, file, *links):
        built = ARM.link(
            f"int {name[3:6]}() {{ return 1; }}", *links, "-rpath", "@loader_path", name=name
        )
        shutil.copy(built, system / file)
        if file != name:
            (system / name).symlink_to(file)
        return built

    system = tmp_path / "system"
    system.mkdir()
    (system / FRAMEWORK).symlink_to(
        shutil.copy(ARM.framework, system / "libtensorflow_framework.2.99.0.dylib")
    )
    deep = installed("libomp.5.dylib", "libomp.5.dylib")
    linked = installed("libblas.3.dylib", "libopenblas-r0.3.dylib")
    wanted = installed("libzstd.dylib", "libzstd.dylib", deep)
    op = ARM.link("op.cc", wanted, linked, ARM.framework, "-rpath", system)
    wheel = ARM.wheel(tmp_path, {OP: op, "demo/__init__.py": ""})
    options = ("--tensorflow", ARM.tensorflow(), "--require-archs=arm64", "--lib-sdir=.vendored")
    result = fix(wheel, *options, "--exclude=libomp.*", "--exclude=libblas.*", env=apple_tools)
    assert result["bundling"]["added"] == ["demo/.vendored/libzstd.dylib"]
    linkage = objdump(unpack(result["output"], tmp_path / "site") / OP, "--dylibs-used")
    assert "@loader_path/../.vendored/libzstd.dylib" in linkage and f"@rpath/{FRAMEWORK}" in linkage

    def failure(*more):
        return command.tfrepair("fix", wheel, *options, *more, cwd=system, env=apple_tools)

    assert_one_line_error(failure("--require-target-macos-version=11.0"), "delocate-wheel failed")
    for name in (FRAMEWORK, "libomp.5.dylib"):
        (system / name).unlink()
    assert_one_line_error(failure(), "cannot find @rpath/libomp.5.dylib")
    assert failure("--exclude=libomp.*").returncode == 0


def test_delocate_leaves_out_another_hosts_library(apple_tools, tmp_path):
    files = [ARM.link(f"int {n}() {{ return 1; }}", name=f"lib{n}.dylib") for n in ("core", "more")]
    (found := tmp_path / "found").mkdir()
    op = ARM.link(
        "int core(), more(); int f() { return core() + more(); }", *files, "-rpath", found
    )
    for file in files:
        shutil.copy(file, found)
    own = {"engine/lib/libcore.dylib": files[0]}
    host = release_wheel(tmp_path, "1.0", "engine", own, "py3-none-macosx_12_0_arm64")
    wheel = ARM.wheel(tmp_path, {OP: op, "demo/__init__.py": ""}, requires=["engine"])
    result = fix(wheel, "--beside", host, "--bundle", env=apple_tools)
    assert result["bundling"]["added"] == ["demo/.dylibs/libmore.dylib"]
    assert "@loader_path/../../engine/lib" in result["changes"][0]["after"]["rpaths"]


def test_delvewheel_leaves_out_another_hosts_library(tmp_path):
    def dll(name, function, *links):
        body = "core()" if links else "1"
        text = f'extern "C" {{ int core(); int {function}() {{ return {body}; }} }}'
        return pe.exporting(tmp_path / "found" / name, [function], pe.compile_object(text), *links)

    own = {"engine/lib/core.dll": dll("core.dll", "core")}
    host = release_wheel(tmp_path, "1.0", "engine", own, "py3-none-win_amd64")
    module = dll("_op.pyd", "PyInit__op", pe.import_library("core.dll", ["core"]))
    wheel = pe.wheel(
        tmp_path, {"demo/_op.pyd": module, "demo/__init__.py": ""}, requires=["engine"]
    )
    options = ("--bundle", "--add-path", tmp_path / "found", "--no-dll", "vcruntime140.dll")
    result = fix(wheel, "--beside", host, *options)
    assert (result["bundling"]["added"], result["targets"][0]["host"]) == ([], "engine")
