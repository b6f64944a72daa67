"""Published arm64 wheels against the real TensorFlow's libraries."""

import shutil
import zipfile
from functools import cache

import pytest

from tests.formats.macho.build import FRAMEWORK
from tests.formats.macho.dyld import Failure, Process
from tests.formats.macho.repair import assert_settled, repaired
from tests.formats.macho.tools import assert_apple_accepts, assert_sound, objdump
from tests.support.cache import cached, download
from tests.support.command import codes, refused, report
from tests.support.wheels import unpack
from tfrepair.formats import macho
from tfrepair.model import Edit

pytestmark = pytest.mark.corpus
ON_SHUTDOWN_RUN = "__ZN6google8protobuf8internal13OnShutdownRunEPFvPKvES3_"
SENTENCEPIECE = ("sentencepiece==0.2.1", "sentencepiece/_sentencepiece.cpython-311-darwin.so")
PYARROW = ("pyarrow==21.0.0", "pyarrow/libarrow.2100.dylib")


def wheel(pin):
    return download(pin, ("macosx_12_0_arm64",))


@cache
def site(pin):
    """TensorFlow's libraries and version, without its Python."""

    def make(folder):
        wanted = (".2.dylib", "tensorflow_internal.so", "tensorflow_common.dylib", "/METADATA")
        with zipfile.ZipFile(wheel(pin)) as archive:
            names = [n for n in archive.namelist() if n.endswith((*wanted, "stubs/common.h"))]
            archive.extractall(folder, names)

    return cached("macho-sites", pin, make)


@pytest.mark.parametrize(
    ("pin", "tensorflow", "broken"),
    [
        ("pyarrow==21.0.0", "2.20.0", True),
        ("sentencepiece==0.2.1", "2.20.0", True),
        ("pyarrow==22.0.0", "2.20.0", False),
        ("sentencepiece==0.2.3", "2.20.0", False),
        ("pyarrow==21.0.0", "2.19.1", False),
        ("sentencepiece==0.2.1", "2.19.1", False),
    ],
)
def test_check_is_an_error_only_for_the_pairs_that_crash(pin, tensorflow, broken):
    target = site(f"tensorflow=={tensorflow}")
    result = report("check", wheel(pin), "--tensorflow", target, code=int(broken))["wheels"][0]
    errors = {code for severity, code in codes(result) if severity == "error"}
    assert errors == ({"exposed-copy"} if broken else set())


def add_hooks(*libraries):
    """Run each library's own OnShutdownRun, as its protobuf does when it starts."""
    process = Process(initialise=False)
    for image in map(process.open, libraries):
        symbols = {symbol.name: image.base + symbol.value for symbol in image.file.symbols}
        for name, address in symbols.items():
            if "5Mutex8LockSlowE" in name:
                process.fail_at(address, "hang: the only thread waits for a mutex")
        # A repair may have added a suffix to its name.
        (function,) = (at for name, at in symbols.items() if name.startswith(ON_SHUTDOWN_RUN))
        process.run(function, 0, 0)


@pytest.mark.parametrize(("pin", "library"), [SENTENCEPIECE, PYARROW])
def test_the_real_code_fails_in_both_load_orders_until_it_is_repaired(pin, library, tmp_path):
    target = site("tensorflow==2.20.0")
    framework, before = target / "tensorflow" / FRAMEWORK, unpack(wheel(pin), tmp_path / "before")
    with pytest.raises(Failure, match="mutex lock failed: Invalid argument"):
        add_hooks(framework, before / library)
    with pytest.raises(Failure, match="hang"):
        add_hooks(before / library, framework)
    add_hooks(site("tensorflow==2.19.1") / "tensorflow" / FRAMEWORK, before / library)
    after, _ = repaired(wheel(pin), target, tmp_path, apple=True)
    add_hooks(framework, after / library)
    add_hooks(after / library, framework)
    assert_settled(tmp_path, target)


def test_pyarrows_extensions_still_bind_after_the_repair(tmp_path):
    after, _ = repaired(wheel(PYARROW[0]), site("tensorflow==2.20.0"), tmp_path)
    process, extensions = Process(initialise=False), list(after.glob("pyarrow/*-darwin.so"))
    assert len(extensions) > 10
    for extension in extensions:
        assert any(name.startswith("_PyInit_") for name in process.open(extension).exports)


def test_addons_loses_its_framework_and_binds_to_the_real_one(tmp_path):
    target, addons = site("tensorflow-macos==2.15.0"), wheel("tensorflow-addons==0.23.0")
    after, result = repaired(addons, target, tmp_path, apple=True)
    assert ("error", "grafted-tensorflow") in codes(result)
    assert not list(after.glob("tensorflow_addons/**/*.dylib"))
    process, ops = Process(initialise=False), list(after.glob("tensorflow_addons/**/*.so"))
    assert len(ops) == 8
    for op in ops:
        # Opening fails on any import that its library does not export.
        loaded = [image.path for image in process.open(op, local=True).dependencies if image]
        assert loaded == [(target / "tensorflow" / FRAMEWORK).resolve()]
        assert "libtensorflow_framework" in objdump(op, "--dyld-info")
    assert_settled(tmp_path, target)


def test_text_cannot_be_shown_safe_to_share(tmp_path):
    found = refused(wheel("tensorflow-text==2.21.1"), site("tensorflow==2.21.0"), tmp_path)
    assert {finding["code"] for finding in found} == {"split-runtime", "repair-refused"}


@pytest.mark.parametrize("pin", ["tensorflow-macos==2.15.0", "tensorflow==2.20.0"])
def test_a_large_library_differs_by_its_new_names_alone(pin, tmp_path):
    """The first has chained fixups, and the second opcodes."""
    original, edited = site(pin) / "tensorflow" / FRAMEWORK, tmp_path / FRAMEWORK
    shutil.copy(original, edited)
    binary = macho.read(original.read_bytes(), FRAMEWORK, None, "aarch64", ()).binary()
    macho.apply(edited, "aarch64", Edit(rename={name: f"{name}.new" for name in binary.weak}))
    assert_sound(edited)
    assert_apple_accepts(edited)

    def listing(file):
        return set(objdump(file, "--exports-trie", "--syms").replace(str(file), "").splitlines())

    names = listing(edited)
    assert sum(".new" in line for line in names) == 2 * len(binary.weak) > 1000
    assert {line.replace(".new", "") for line in names} == listing(original)

    system = []  # so that both processes put the system's functions at the same addresses

    def loaded(file):
        process = Process(initialise=False)
        process.system = system
        image = process.open(file)
        data = (segment for segment in image.file.segments if segment.name.startswith("__DATA"))
        return [process.cpu.mem_read(image.base + s.virtual_address, s.virtual_size) for s in data]

    same_pointers = loaded(edited) == loaded(original)
    assert same_pointers
