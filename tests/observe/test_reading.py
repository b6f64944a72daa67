"""The reading of a process's bindings, against what glibc says of the same process."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.fakes import library
from tests.support.toolchain import LINKERS, Toolchain
from tfrepair.formats.elf.slots import slots
from tfrepair.observe import reading

# Both libraries define each `both_` name. The first is loaded globally, and so captures them.
COMMON = """
extern "C" {
static int chosen() { return 1; }
static void* choose() { return (void*)chosen; }
#define DEFINE(side) \\
  int side##_called() { return 1; } \\
  int side##_idle() { return 1; } \\
  int side##_pointed() { return 1; } \\
  int side##_listed() { return 1; } \\
  int side##_indirect() __attribute__((ifunc("choose"))); \\
  long side##_changed, side##_data, side##_array[4]; \\
  __thread long side##_thread, side##_array_thread[THREAD_WORDS];
DEFINE(both)
}
"""
USER = """
extern "C" {
DEFINE(own)
__attribute__((weak)) int absent();
#define USE(side) \\
  int (*side##_pointer)() = side##_pointed; \\
  extern int (*const side##_table[])() = {side##_listed}; \\
  long *side##_end = side##_array + 4, *side##_hook = &side##_changed; \\
  static long use_##side(int idle) { \\
    if (idle) side##_idle(); \\
    return side##_called() + side##_indirect() + side##_data + side##_thread; \\
  }
USE(both) USE(own)
long use(int idle) {
  own_hook = &both_data, both_hook = 0;
  return use_both(idle) + use_own(idle) + !absent;
}
}
"""
HOST = """
import ctypes, json, os, runpy, sys
first, second, flags, reader, slots = json.load(sys.stdin)
ctypes.CDLL(first, os.RTLD_GLOBAL)
libc = ctypes.CDLL(None)
libc.dlopen.restype = ctypes.c_void_p
ctypes.CDLL(second, handle=libc.dlopen(second.encode(), flags)).use(0)
os.write(2, b"<reading>")
print(json.dumps(runpy.run_path(reader)["read_bindings"]({second: slots})[second]))
"""
USES = ("called", "idle", "pointed", "changed", "listed", "indirect", "data", "array", "thread")
# glibc gives a descriptor a static block only if that is small: 512 bytes by default.
THREAD_MODELS = {
    "dynamic": ((), 1),
    "initial-exec": (("-ftls-model=initial-exec",), 1),
    "static-descriptor": (("-mtls-dialect=gnu2",), 1),
    "dynamic-descriptor": (("-mtls-dialect=gnu2",), 4096),
}


def read(first, second, flags):
    """Each symbol's provider by the reading, and by the loader's own log."""
    request = [str(first), str(second), flags, reading.__file__, slots(second.read_bytes())]
    done = subprocess.run(
        [sys.executable, "-I", "-S", "-c", HOST],
        input=json.dumps(request),
        env={**os.environ, "LD_DEBUG": "bindings"},
        capture_output=True,
        text=True,
        check=True,
    )
    line = rf"binding file {re.escape(str(second))} \[0\] to (\S+) \[0\]: \w+ symbol `(\w+)'"
    logged = re.findall(line, done.stderr.partition("<reading>")[0])
    found = {name: file for file, names in json.loads(done.stdout).items() for name in names}
    return found, {name: str(Path(file).resolve()) for file, name in logged}


@pytest.mark.parametrize("flags", [os.RTLD_NOW, os.RTLD_LAZY], ids=["now", "lazy"])
@pytest.mark.parametrize(
    ("linker", "model"),
    [*((linker, "dynamic") for linker in LINKERS[1:]), *(("bfd", m) for m in THREAD_MODELS)],
)
def test_each_kind_of_slot_is_read_as_the_loader_bound_it(linker, model, flags, tmp_path):
    options, words = THREAD_MODELS[model]
    common = f"#define THREAD_WORDS {words}\n{COMMON}"
    first = library(common, name="libfirst.so").resolve()
    (tmp_path / "second.cc").write_text(common + USER)
    tools = Toolchain(linker=linker, flags=("-O0", *options))
    second = tools.link(tmp_path / "libsecond.so", tools.compile(tmp_path / "second.cc"))

    found, logged = read(first, second, flags)
    unread = {"changed", *["idle"] * (flags == os.RTLD_LAZY)}
    for side, file in (("both", first), ("own", second)):
        expected = {use: None if use in unread else str(file) for use in USES}
        assert {use: found.get(f"{side}_{use}") for use in USES} == expected
    assert found["absent"] == reading.NOWHERE
    assert {name: file for name, file in found.items() if file != reading.NOWHERE} == {
        name: file
        for name, file in logged.items()
        if name not in ("both_changed", "own_changed", "use")
    }
