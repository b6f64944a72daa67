"""auditwheel and delvewheel for real. delocate has a file of its own."""

import shutil
import zipfile

import pytest

import tfrepair
from tests.support import command
from tests.support.cache import download, run
from tests.support.command import assert_one_line_error
from tests.support.fakes import EMBEDS_PROTOBUF, colliding, library, system_library
from tests.support.mini import OP, faulty_op, mini_tensorflow, right, simple_op
from tests.support.schema import report
from tests.support.wheels import make_wheel, members
from tfrepair.commands.bundling import bundlers
from tfrepair.commands.bundling.choice import bundler_for
from tfrepair.commands.common.loading import load, native_members
from tfrepair.commands.common.results import Bundling
from tfrepair.commands.common.workers import Workers
from tfrepair.model import Binary
from tfrepair.packages.wheel.archive import open_wheel
from tfrepair.support.errors import ToolError
from tfrepair.support.programs import find_program
from tfrepair.support.progress import quiet

UNBUNDLED = "py3-none-linux_x86_64"
USES_EXTRA = 'extern "C" int extra();\nCHECK(works) { return extra() == 42 && !IsRegistered("x"); }'


def unbundled(folder, member=OP):
    """Its rpaths lead to the extra library and to TensorFlow, so auditwheel could take both."""
    mini, extra = mini_tensorflow(), system_library(folder / "system")
    link = (extra, *mini.link_flags, f"-Wl,-rpath,{extra.parent}:{mini.package}")
    op = simple_op(folder / "build/_op.so", USES_EXTRA, *link)
    return make_wheel(folder / "dist", {member: op, "demo/__init__.py": ""}, tag=UNBUNDLED)


def fix(wheel, folder, *arguments, **options):
    target = mini_tensorflow().site
    return report("fix", wheel, "--tensorflow", target, "-w", folder, *arguments, **options)[
        "wheels"
    ][0]


def assert_works(wheel, folder):
    shutil.rmtree(folder / "system")
    mini = mini_tensorflow()
    site = mini.install(wheel, folder / "site")
    for data in site.glob("*.data/platlib"):
        shutil.copytree(data, site, dirs_exist_ok=True)
    for mode in ("none", "local", "global"):
        assert mini.run(mode, site / OP, "works") == right("works")


def test_a_linux_wheel_comes_out_as_one_manylinux_wheel(tmp_path):
    result = fix(unbundled(tmp_path), tmp_path / "out", env={"PATH": "/usr/bin:/bin"})
    (output,) = (tmp_path / "out").iterdir()
    assert "manylinux" in output.name and result["output"] == str(output)
    (added,) = result["bundling"]["added"]
    assert added.startswith("demo.libs/libextra-")
    assert not [name for name in members(output) if "tensorflow" in name]
    assert_works(output, tmp_path)


@pytest.mark.slow
def test_the_result_is_reproducible_final_and_true_to_its_tag(tmp_path):
    wheel, plat = unbundled(tmp_path), "manylinux_2_17_x86_64"
    for name in ("one", "two"):
        fix(wheel, tmp_path / name, env={"AUDITWHEEL_PLAT": plat})
    (output,) = (tmp_path / "one").iterdir()
    assert plat in output.name
    assert fix(output, tmp_path / "again")["bundling"] is None
    for name in ("two", "again"):
        assert (tmp_path / name / output.name).read_bytes() == output.read_bytes()

    # auditwheel accepts the strictest tag that the wheel claims, and finds nothing more to add.
    strictest = min(open_wheel(output).tags, key=lambda t: (len(t.platform), t.platform)).platform
    audit = (
        "repair",
        "--patcher=none",
        "--only-plat",
        "--plat",
        strictest,
        "-w",
        tmp_path / "audit",
    )
    run(find_program("auditwheel"), *audit, "--exclude", "libtensorflow_*", output)
    assert members(next((tmp_path / "audit").iterdir())).keys() >= members(output).keys()


@pytest.mark.slow
def test_auditwheels_options(tmp_path):
    arguments = ("--plat", "manylinux_2_28_x86_64", "--exclude", "libext*.so.*", "-z", "0", "-v")
    target = ("--tensorflow", mini_tensorflow().site, "--require-archs", "arm64")
    done = command.tfrepair("fix", unbundled(tmp_path), "-w", tmp_path / "out", *target, *arguments)
    assert done.returncode == 0, done.stderr
    assert "auditwheel: INFO" in done.stderr and "auditwheel added nothing" in done.stdout
    (output,) = (tmp_path / "out").iterdir()
    assert "manylinux_2_28_x86_64" in output.name
    with zipfile.ZipFile(output) as archive:
        assert archive.getinfo(OP).compress_size >= archive.getinfo(OP).file_size


@pytest.mark.slow
def test_a_library_under_data_finds_what_was_bundled_and_survives_strip(tmp_path):
    member = f"demo-1.0.data/platlib/{OP}"
    result = fix(unbundled(tmp_path, member), tmp_path / "out", "--strip")
    assert member in result["stripped"]
    assert_works(result["output"], tmp_path)
    assert ".symtab" not in run("readelf", "-S", tmp_path / "site" / OP)


@pytest.mark.slow
def test_a_failing_bundler_is_one_line_and_leaves_nothing(tmp_path):
    wheel = unbundled(tmp_path)
    shutil.rmtree(tmp_path / "system")
    done = command.tfrepair("fix", wheel, "--tensorflow", mini_tensorflow().site, cwd=tmp_path)
    assert_one_line_error(done, "auditwheel failed", '"libextra.so.1" could not be located')
    assert not (tmp_path / "wheelhouse").exists()


def test_no_bundle_keeps_the_tag(tmp_path):
    wheel = colliding(tmp_path, tag=UNBUNDLED)
    target, out = mini_tensorflow().site, tmp_path / "out"
    result = tfrepair.fix(wheel, tensorflow=target, wheel_dir=out, bundle=False)["wheels"][0]
    assert (result["bundling"], result["output"]) == (None, str(out / wheel.name))


@pytest.mark.slow
def test_a_wheel_for_another_architecture_is_stripped(tmp_path):
    mini = mini_tensorflow("aarch64")
    wheel = mini.wheel(tmp_path, {OP: faulty_op("aarch64")})
    output, result = command.fix(wheel, mini.site, tmp_path / "out", "--strip")
    assert result["stripped"] == [OP]
    assert mini.run("local", mini.install(output, tmp_path / "site") / OP, "message") == right(
        "message"
    )


def test_a_strip_that_complains_is_not_trusted(tmp_path, monkeypatch):
    (tmp_path / "strip").write_text("#!/bin/sh\necho 'warning: section not in segment' >&2\n")
    (tmp_path / "strip").chmod(0o755)
    wheel, target = colliding(tmp_path), mini_tensorflow().site
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    result = tfrepair.fix(wheel, tensorflow=target, wheel_dir=tmp_path / "out", strip=True)
    assert "section not in segment" in result["wheels"][0]["error"]
    assert not (tmp_path / "out").exists()


def test_the_inputs_own_folder_is_refused_though_the_name_would_change(tmp_path):
    wheel = make_wheel(tmp_path, {OP: library(EMBEDS_PROTOBUF)}, tag=UNBUNDLED)
    result = tfrepair.fix(wheel, tensorflow=mini_tensorflow().site, wheel_dir=tmp_path / ".")
    assert "choose another --wheel-dir" in result["wheels"][0]["error"]
    assert list(tmp_path.iterdir()) == [wheel]


@pytest.mark.parametrize(
    ("platform", "system", "choices", "extra", "tool"),
    [
        ("linux_aarch64", "linux", {}, None, "auditwheel"),
        ("linux_x86_64", "darwin", {}, None, None),
        ("manylinux_2_28_x86_64", "linux", {}, None, None),
        ("manylinux_2_28_x86_64", "linux", {"wanted": True}, None, "auditwheel"),
        ("manylinux_2_28_x86_64", "linux", {"plat": "manylinux_2_34_x86_64"}, None, "auditwheel"),
        ("macosx_12_0_arm64", "darwin", {}, None, "delocate-wheel"),
        ("macosx_12_0_arm64", "darwin", {}, "tfrepair.json", None),
        ("macosx_12_0_arm64", "linux", {"plat": "manylinux_2_34_x86_64"}, None, None),
        ("win_amd64", "win32", {}, None, "delvewheel"),
        ("win_amd64", "win32", {}, "DELVEWHEEL", None),
        ("win_amd64", "win32", {"wanted": False}, None, None),
        ("win32", "win32", {}, None, "delvewheel"),
        ("win_arm64", "win32", {}, None, "delvewheel"),
        ("linux_i686", "linux", {}, None, "auditwheel"),
        ("linux_ppc64le", "linux", {}, None, "auditwheel"),
        ("any", "linux", {"wanted": True}, None, None),
    ],
)
def test_which_bundler(platform, system, choices, extra, tool, tmp_path):
    files = {f"demo-1.0.dist-info/{extra}": ""} if extra else {}
    wheel = open_wheel(make_wheel(tmp_path, files, tag=f"py3-none-{platform}"))
    assert bundler_for(wheel, Bundling(**choices), system) == tool


@pytest.mark.slow
def test_delvewheel_leaves_tensorflow_out(tmp_path):
    wheel = open_wheel(download("tensorflow-text==2.10.0", ("win_amd64",), "3.10"))
    with Workers(1) as workers:
        binaries = load(wheel, native_members(wheel), workers).all_binaries()
    bundled, result = bundlers.bundle("delvewheel", wheel, binaries, Bundling(), tmp_path, quiet)
    assert result["added"] == [] and bundled.members.keys() >= wheel.members.keys()

    # Nothing is left out of a wheel that has TensorFlow's C library as its own engine.
    engine = Binary("a.pyd", "a.pyd", binaries[0].platform, needed=("tensorflow.dll",))
    choices = Bundling(exclude=("msvcp*",))
    with pytest.raises(ToolError, match="Unable to find library: _pywrap_tensorflow"):
        bundlers.bundle("delvewheel", wheel, [engine], choices, tmp_path / "2", quiet)
