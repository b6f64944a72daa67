"""A host on macOS and Windows. The first runs under the emulator; the second is only read."""

import pytest

import tfrepair
from tests.formats.macho.build import ARM
from tests.formats.macho.dyld import Failure, Process
from tests.formats.pe import build as pe
from tests.support.command import codes
from tests.support.engine import READS_MODE
from tests.support.fakes import release_wheel
from tests.support.wheels import members, unpack

pytestmark = pytest.mark.slow
HAS_MODE = 'extern "C" int get_mode() {{ return {}; }}'
MAC, WINDOWS = "py3-none-macosx_12_0_arm64", "py3-none-win_amd64"


def fix(wheel, host, folder):
    options = {"beside": host, "wheel_dir": folder / "out", "bundle": False, "jobs": 1}
    return tfrepair.fix(wheel, **options)["wheels"][0]


def mac_engine(folder, text):
    core = ARM.link(text, name="libcore.dylib")
    return release_wheel(folder, "1.0", "engine", {"engine/lib/libcore.dylib": core}, MAC)


def go(site, *wheels):
    for wheel in wheels:
        unpack(wheel, site)
    process = Process("arm64")
    return process.call(process.open(site / "demo/_op.so", local=True), "go") & 0xFF


def test_macos_gets_an_rpath(tmp_path):
    op = ARM.link(READS_MODE, ARM.link(HAS_MODE.format(7), name="libcore.dylib"))
    wheel = ARM.wheel(tmp_path, {"demo/_op.so": op}, requires=["engine"])
    host = mac_engine(tmp_path, HAS_MODE.format(7))
    with pytest.raises(Failure):
        go(tmp_path / "before", host, wheel)
    result = fix(wheel, host, tmp_path)
    assert go(tmp_path / "after", host, result["output"]) == 7 and not result["findings"]


def test_macos_loses_a_copy_that_delocate_bundled(tmp_path):
    place = ("-install_name", "@loader_path/.dylibs/libcore.dylib")
    copy = ARM.link(HAS_MODE.format(1), *place, name="libcore.dylib")
    files = {"demo/_op.so": ARM.link(READS_MODE, copy), "demo/.dylibs/libcore.dylib": copy}
    wheel = ARM.wheel(tmp_path, files, requires=["engine"])
    host = mac_engine(tmp_path, HAS_MODE.format(7))
    assert go(tmp_path / "before", host, wheel) == 1
    assert go(tmp_path / "after", host, fix(wheel, host, tmp_path)["output"]) == 7
    other = mac_engine(tmp_path / "other", HAS_MODE.format(7).replace("get_mode", "mode_of"))
    assert ("error", "version-mismatch") in codes(fix(wheel, other, tmp_path))


def dll(file, name="get_mode"):
    text = HAS_MODE.format(7).replace("get_mode", name)
    return pe.exporting(file, [name], pe.compile_object(text))


@pytest.mark.parametrize(("export", "status"), [("get_mode", "repaired"), ("mode_of", "refused")])
def test_windows_loses_a_copy_that_delvewheel_bundled(export, status, tmp_path):
    copy = dll(tmp_path / f"core-{'0123abcd' * 4}.dll")
    imports = pe.import_library(copy.name, ["get_mode"])
    op = pe.exporting(tmp_path / "_op.dll", ["go"], pe.compile_object(READS_MODE), imports)
    files = {"demo/_op.dll": op, f"demo.libs/{copy.name}": copy}
    wheel = pe.wheel(tmp_path, files, requires=["engine"])
    own = {"engine/lib/Core.dll": dll(tmp_path / "host/Core.dll", export)}
    result = fix(wheel, release_wheel(tmp_path, "1.0", "engine", own, WINDOWS), tmp_path)
    assert result["status"] == status and ("error", "grafted-host") in codes(result)
    if result["output"]:
        assert not any(".libs" in name for name in members(result["output"]))
        assert "core.dll" in next(c for c in result["changes"] if c["after"])["after"]["needed"]
    else:
        assert ("error", "version-mismatch") in codes(result)
