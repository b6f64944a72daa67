"""Published Windows wheels, and real Windows TensorFlow under Wine."""

import struct
from itertools import pairwise

import pytest

from tests.formats.pe import build
from tests.formats.pe.build import INTERNAL, OP
from tests.formats.pe.opinions import assert_well_formed
from tests.formats.pe.wine import PYTHON, install, run_python, site, windows_path
from tests.support.cache import download
from tests.support.command import codes, findings, fix, report
from tests.support.wheels import members, unpack
from tfrepair.formats.pe import code
from tfrepair.formats.pe.file import PeFile
from tfrepair.formats.pe.imports import read_imports
from tfrepair.formats.pe.unwind import FunctionTable

pytestmark = pytest.mark.corpus

TEXT, TENSORFLOW = "tensorflow-text==2.10.0", "tensorflow-intel==2.10.1"
OPS = "tensorflow_text/python/ops/"


def published(pin):
    return download(pin, ("win_amd64",), PYTHON)


def real_tensorflow():
    return site(TENSORFLOW, "numpy<1.24", "tensorflow-hub==0.12.0")


def in_tensorflow(script, *sites):
    done = run_python([*sites, real_tensorflow()], "-c", "import tensorflow as tf\n" + script)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout.splitlines()


def test_text_shows_four_runtimes_and_still_runs(tmp_path):
    fixed, result = fix(published(TEXT), real_tensorflow(), tmp_path / "out")
    holders = {
        finding["library"].rpartition("/")[2]: finding["severity"]
        for finding in findings(result)
        if "protobuf" in (library["name"] for library in finding["embedded"])
    }
    assert holders == {
        "_normalize_ops.so": "info",
        "_sentencepiece_tokenizer.so": "warning",
        "pywrap_model_converter.pyd": "info",
        "tflite_registrar.pyd": "info",
    }
    script = "import tensorflow_text as text\nprint(text.case_fold_utf8(['AbC']).numpy())"
    assert in_tensorflow(script, install(tmp_path / "site", "--no-deps", fixed)) == ["[b'abc']"]


def test_addons_shows_no_copy_and_every_import_resolves():
    wheel, target = published("tensorflow-addons==0.22.0"), published("tensorflow-intel==2.14.0")
    (result,) = report("check", wheel, "--tensorflow", target)["wheels"]
    assert {code for _, code in codes(result)} <= {"loose-pin"}


DEFAULT_STRING = (
    "?fixed_address_empty_string@internal@protobuf@google@@3V?$ExplicitlyConstructed@V?$basic_string"
    "@DU?$char_traits@D@std@@V?$allocator@D@2@@std@@@123@A"
)
CONSTRUCT, CLEAR = "??0OpDef@tensorflow@@QEAA@XZ", "?Clear@OpDef@tensorflow@@UEAAXXZ"
KNOWS_DEFAULT = f"""
extern char default_string[32] __asm__("{DEFAULT_STRING}");
void Construct(void*) __asm__("{CONSTRUCT}");
void Clear(void*) __asm__("{CLEAR}");
CHECK(knows_default) {{
  void* message[64] = {{}};
  Construct(message);
  Clear(message);
  for (void* field : message) if (field == default_string) return true;
  return false;
}}
"""


def test_repairs_work_in_real_tensorflow(tmp_path):
    """One library has its own default string. One, from MSVC, links a bundled TensorFlow."""
    own = build.link(
        tmp_path / "_op.dll",
        build.compile_object(KNOWS_DEFAULT),
        build.compile_object(f'char default_string[32] __asm__("{DEFAULT_STRING}") = {{1}};'),
        build.import_library(INTERNAL, [CONSTRUCT, CLEAR]),
        build.import_library("vcruntime140.dll", ["memset"]),
    )
    bundled = "tensorflow_framework.2.dll"
    real = members(published(TEXT))[OPS + "_normalize_ops.so"]
    real = real.replace(INTERNAL.encode(), bundled.encode().ljust(len(INTERNAL), b"\0"))
    files = {OP: own, "demo/real.dll": real, f"demo.libs/{bundled}": build.link(tmp_path / bundled)}
    wheel = build.wheel(tmp_path, files)
    fixed, _ = fix(wheel, real_tensorflow(), tmp_path / "out", "--debug-file", tmp_path / "_op.map")
    folders = [unpack(wheel, tmp_path / "before"), unpack(fixed, tmp_path / "after")]
    assert_well_formed(folders[1] / "demo/real.dll")
    script = f"""
import ctypes
for folder in {[windows_path(folder) for folder in folders]}:
    print(ctypes.CDLL(folder + r"\\demo\\_op.dll").knows_default() & 1)
    try:
        print(tf.load_op_library(folder + r"\\demo\\real.dll").case_fold_utf8(["AbC"]).numpy())
    except tf.errors.NotFoundError:
        print("not loaded")
"""
    assert in_tensorflow(script) == ["0", "not loaded", "1", "[b'abc']"]


def test_msvcs_exception_and_jump_tables_are_understood():
    pe = PeFile(members(published(TEXT))[OPS + "_sentencepiece_tokenizer.so"])
    slots = {item.slot: item.name for library in read_imports(pe) for item in library.imports}

    def names_at(address):
        """Without a map, only the imported handlers are known; the others' data is passed over."""
        opcode, offset = struct.unpack("<Hi", pe.read(address, 6))
        return [slots[address + 6 + offset] if opcode == 0x25FF else "__GSHandlerCheck"]

    table = FunctionTable(pe, names_at)
    targets = [pe.unpack("<I", place, "")[0] for place in table.places(0, 1 << 31)]
    assert len(targets) > 1000 and all(pe.is_code(target) for target in targets if target)
    edges = sorted(set(table.boundaries()))
    switches = [code.jump_tables(pe, *span)[1] for span in pairwise(edges)]
    assert sum(map(bool, switches)) > 80
