"""A wheel comes to depend on a host's library only where that is sure to be there, and to load."""

import pytest

import tfrepair
from tests.hosts.test_other_hosts import BOTH, checked, grafted, index, installed
from tests.support.command import findings
from tests.support.engine import (
    CORE,
    READS_MODE,
    STATE,
    UNBUNDLED,
    core,
    engine,
    extension,
    outcomes,
)
from tests.support.fakes import library, release_wheel
from tests.support.wheels import members

__all__ = ["index", "installed"]
ANOTHER = STATE.replace("return mode;", "return mode + 100;")
PRELOADS = (
    "import ctypes, os\nfor name in {}:\n    lib = ctypes.CDLL(os.path.join(__path__[0], name))\n"
)


def fixed(wheel, folder, search=False):
    (result,) = tfrepair.fix(wheel, wheel_dir=folder / "out", jobs=1, search=search)["wheels"]
    assert result["output"], result
    return result


def codes(result):
    return {(f["severity"], f["code"]) for f in (*findings(result), *result["findings"])}


def refused(wheel, folder):
    (result,) = tfrepair.fix(wheel, wheel_dir=folder / "out", jobs=1)["wheels"]
    assert not result["output"]
    return codes(result)


@pytest.mark.parametrize("marker", ['python_version < "3.30"', 'extra == "fast"'])
def test_a_bundled_copy_stays_if_some_install_lacks_the_host(marker, installed, tmp_path):
    installed(engine(tmp_path))
    result = fixed(grafted(tmp_path, [f"engine; {marker}"]), tmp_path)
    assert any("libcore" in name for name in members(result["output"]))


def test_an_optional_host_does_not_claim_what_the_build_found_elsewhere(
    installed, tmp_path, monkeypatch
):
    installed(engine(tmp_path))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(core(ANOTHER).parent))
    requires = ['engine; extra == "fast"']
    wheel = extension(tmp_path, READS_MODE, core(ANOTHER), requires=requires, tag=UNBUNDLED)
    assert len(fixed(wheel, tmp_path)["bundling"]["added"]) == 1


def test_a_name_alone_does_not_make_a_bundled_library_the_hosts(installed, tmp_path):
    host, wheel = installed(engine(tmp_path, core(ANOTHER))), grafted(tmp_path)
    result = fixed(wheel, tmp_path)
    assert ("warning", "grafted-host") in codes(result)
    assert outcomes(tmp_path / "site", host, result["output"], check="assert op.go() == 0") == BOTH
    assert ("error", "grafted-host") in codes(checked(wheel, beside=host))


@pytest.mark.parametrize(("pin", "bundled"), [("", 1), ("==1.0", 0)])
def test_a_hashed_name_holds_for_one_release(pin, bundled, installed, tmp_path, monkeypatch):
    hashed = core(name="libblas-0123abcd.so.1")
    installed(engine(tmp_path, hashed))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(hashed.parent))
    wheel = extension(tmp_path, READS_MODE, hashed, requires=[f"engine{pin}"], tag=UNBUNDLED)
    assert len(fixed(wheel, tmp_path)["bundling"]["added"]) == bundled


@pytest.mark.slow
def test_a_bundled_copy_stays_if_an_admitted_release_has_none(index, tmp_path):
    engine(index, core(name="libother.so"))
    engine(index, version="2.0")
    assert ("error", "loose-pin") in refused(grafted(tmp_path, ["engine>=1.0"]), tmp_path)
    assert fixed(grafted(tmp_path / "b", ["engine>=2.0"]), tmp_path, search=True)["changes"]


def test_what_the_hosts_import_preloads_is_linked_too(installed, tmp_path):
    base = core("int Base() { return 1; }", name="libbase.so")
    stranded = library(STATE, f"-Wl,-soname,{CORE},-rpath,/build,--no-as-needed", base, name=CORE)
    files = {"engine/libbase.so": base, f"engine/{CORE}": stranded}
    files["engine/__init__.py"] = PRELOADS.format(["libbase.so", CORE])
    host = installed(release_wheel(tmp_path, "1.0", "engine", files))
    result = fixed(extension(tmp_path, READS_MODE, stranded), tmp_path)
    assert outcomes(tmp_path / "site", host, result["output"]) == BOTH


def test_no_rpath_chooses_among_the_hosts_builds(installed, tmp_path):
    files = {f"engine/avx512/{CORE}": core(ANOTHER), f"engine/plain/{CORE}": core()}
    files["engine/__init__.py"] = PRELOADS.format([f"plain/{CORE}"])
    host = installed(release_wheel(tmp_path, "1.0", "engine", files))
    result = fixed(extension(tmp_path, READS_MODE, core()), tmp_path)
    assert ("warning", "missing-rpath") in codes(result) and not result["changes"]
    assert outcomes(tmp_path / "site", host, result["output"]) == [True, False]
    assert ("error", "missing-rpath") in refused(grafted(tmp_path / "b"), tmp_path / "b")


@pytest.mark.parametrize("has_namesake", [False, True])
def test_an_inherited_rpath_stays_ahead_of_the_host(has_namesake, installed, tmp_path):
    ours, theirs = (
        library(f"int Help() {{ return {n}; }}", "-Wl,-soname,libhelp.so", name="libhelp.so")
        for n in (0, 50)
    )
    host = installed(engine(tmp_path, core(), *[theirs] * has_namesake))
    text = 'int Help(); extern "C" int get_mode(); int Middle() { return Help() + get_mode(); }'
    middle = library(text, "-Wl,-soname,libmid.so,--no-as-needed", ours, core(), name="libmid.so")
    wheel = extension(
        tmp_path,
        'int Middle(); extern "C" int go() { return Middle(); }',
        *(middle, "-Wl,--disable-new-dtags,-rpath,$ORIGIN/lib"),
        files={"demo/lib/libmid.so": middle, "demo/lib/libhelp.so": ours},
    )
    assert outcomes(tmp_path / "before", host, wheel) == [True, False]
    assert outcomes(tmp_path / "after", host, fixed(wheel, tmp_path)["output"]) == BOTH
