"""The repaired wheel, judged by other people's tools."""

import json
import sys
import sysconfig
import zipfile

import lief
import pytest

from tests.support.cache import run, uv
from tests.support.command import assert_one_line_error, fix, report, tfrepair
from tests.support.mini import (
    CHECKS,
    OP,
    compile_mini,
    embedding_op,
    faulty_op,
    mini_tensorflow,
    right,
    simple_op,
    source,
)
from tests.support.toolchain import LINKERS, Toolchain
from tests.support.wheels import members, wheel_files, write_zip

INFO = "demo-1.0.dist-info"


@pytest.fixture
def wheel(tmp_path):
    files = wheel_files({OP: faulty_op(), "demo/__init__.py": "answer = 42\n" * 99})
    files |= {f"{INFO}/RECORD.jws": b"{}", f"{INFO}/RECORD.p7s": b"signed"}
    return write_zip(tmp_path / "demo-1.0-py3-none-manylinux_2_17_x86_64.whl", files)


def test_container(wheel, tmp_path):
    original = wheel.read_bytes()
    fixed, _ = fix(wheel, mini_tensorflow().site, tmp_path / "out")
    assert wheel.read_bytes() == original
    assert list(fixed.parent.iterdir()) == [fixed]
    run(sys.executable, "-m", "wheel", "unpack", "-d", tmp_path / "unpacked", fixed)
    run("unzip", "-t", fixed)
    with zipfile.ZipFile(fixed) as archive:
        modes = {entry.filename: entry.external_attr >> 16 for entry in archive.infolist()}
    assert (modes[OP], modes["demo/__init__.py"]) == (0o100755, 0o100644)
    assert list(modes)[-1] == f"{INFO}/RECORD"
    assert not [name for name in modes if "RECORD." in name]
    (repair,) = json.loads(members(fixed)[f"{INFO}/tfrepair.json"])["repairs"]
    assert (repair["targets"], repair["libraries"]) == (["tensorflow-cpu 2.99.0"], [OP])


def test_same_bytes_on_every_run(wheel, tmp_path):
    site = mini_tensorflow().site
    outputs = []
    for seed, jobs, zone in (("1", 1, "UTC"), ("2", 2, "Asia/Tokyo")):
        variables = {"PYTHONHASHSEED": seed, "TZ": zone, "SOURCE_DATE_EPOCH": "1700000000"}
        report("fix", wheel, "--tensorflow", site, "-w", tmp_path / seed, "-j", jobs, env=variables)
        outputs.append(tmp_path / seed / wheel.name)
    assert outputs[0].read_bytes() == outputs[1].read_bytes()
    with zipfile.ZipFile(outputs[0]) as archive:
        assert {entry.date_time for entry in archive.infolist()} == {(2023, 11, 14, 22, 13, 20)}
    done = tfrepair("fix", wheel, "--tensorflow", site, env={"SOURCE_DATE_EPOCH": "today"})
    assert_one_line_error(done, "SOURCE_DATE_EPOCH")


def test_dry_run_writes_nothing(wheel, tmp_path):
    arguments = ("--tensorflow", mini_tensorflow().site, "-w", tmp_path / "out", "--dry-run")
    (result,) = report("fix", wheel, *arguments)["wheels"]
    assert result["changes"][0]["relinked"] and result["output"] is None
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_installs(installer, wheel, tmp_path):
    mini = mini_tensorflow()
    fixed, _ = fix(wheel, mini.site, tmp_path / "out")
    arguments = ("install", "--no-index", "--target", tmp_path / "site", fixed)
    if installer == "pip":
        run(sys.executable, "-m", "pip", *arguments)
    else:
        uv("pip", *arguments, "--no-cache", "--python", sys.executable)
    assert mini.run("local", tmp_path / "site" / OP, *CHECKS) == right(*CHECKS)


@pytest.mark.slow
@pytest.mark.parametrize("style", ["exported", "symbolic", "symbolic, after patchelf"])
@pytest.mark.parametrize("linker", LINKERS)
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_library_can_be_linked_against_and_stripped(arch, linker, style, tmp_path):
    mini, tools = mini_tensorflow(arch), Toolchain(arch, linker=linker)
    # Its crc32 is hidden, beside what is shared.
    own = compile_mini(tools, source(tmp_path, 'extern "C" int crc32(int) { return 1; }'))
    op = embedding_op(tmp_path / "build/_op.so", tools, style.partition(",")[0], link=[own])
    if "patchelf" in style:  # as auditwheel leaves a library
        patchelf = sysconfig.get_path("scripts") + "/patchelf"
        run(patchelf, "--add-needed", "libm.so.6", op)
        run(patchelf, "--force-rpath", "--set-rpath", "$ORIGIN/../../demo.libs", op)
    fixed, result = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out")
    library = mini.install(fixed, tmp_path / "site") / OP
    assert result["changes"][0]["hidden"] == ["crc32"]
    assert "Warning" not in run("sh", "-c", 'readelf -aW "$0" 2>&1', library)
    parsed = lief.parse(library)
    assert {*CHECKS} <= {symbol.name for symbol in parsed.exported_symbols}

    text = 'extern "C" bool message();\nCHECK(linked) { return message(); }'
    for other in LINKERS:
        user = simple_op(
            tmp_path / other / "user.so", text, library, tools=Toolchain(arch, linker=other)
        )
        assert mini.run("local", user, "linked") == right("linked")
    for strip in (f"{arch}-linux-gnu-strip", "llvm-strip-16"):
        stripped = library.with_name("stripped.so")
        run(strip, library, "-o", stripped)
        assert mini.run("none", stripped, *CHECKS) == right(*CHECKS), strip
