"""A guarded plugin answers each entry point's first lookup, and no later one."""

import pytest

from tests.support.cache import run
from tests.support.command import codes, fix, withheld
from tests.support.mini import mini_tensorflow, simple_op
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow

PLUGIN = "tensorflow-plugins/libdemo.so"
ENTRY_POINTS = ["SE_InitPlugin", "TFNPD_InitPlugin", "TF_InitKernel", "TF_InitProfiler"]
DEFINITIONS = "".join(f"CHECK({name}) {{ return true; }}\n" for name in ENTRY_POINTS)
# `graph` looks TF_InitGraph up and calls it as TensorFlow does, and is right if it registers a
# complete optimiser under a new name.
CALLERS = """
#include <dlfcn.h>
#include <cstring>
bool (*volatile pointer)() = SE_InitPlugin;
CHECK(own_calls) { return pointer() && TF_InitKernel(); }

struct Optimizer { long size; void *ext, *create; void (*optimize)(); };
struct Params { long size; void* ext; int version[3];
                const char* device; void* configs; Optimizer* optimizer; };
CHECK(graph) {
  static char last[40];
  Dl_info self;
  dladdr(last, &self);
  auto init = (void (*)(Params*))dlsym(dlopen(self.dli_fname, RTLD_NOW), "TF_InitGraph");
  Optimizer optimizer = {};
  Params params = {.optimizer = &optimizer};
  if (init) init(&params);
  if (!params.device || !strcmp(params.device, last)) return false;
  optimizer.optimize();
  return strcpy(last, params.device);
}
"""


@pytest.mark.parametrize("own_graph", [False, True])
@pytest.mark.parametrize(
    "tools",
    [
        Toolchain(),
        Toolchain("aarch64"),
        Toolchain("x86_64", "clang", "lld", ("-O0", "-Wl,--hash-style=sysv")),
    ],
    ids=str,
)
def test_each_entry_point_answers_once(tools, own_graph, tmp_path):
    mini = mini_tensorflow(tools.arch)
    text = DEFINITIONS + "CHECK(TF_InitGraph) { return true; }" * own_graph + CALLERS
    plugin = simple_op(tmp_path / "libdemo.so", text, tools=tools)
    calls = ["own_calls", *ENTRY_POINTS] * 2
    assert set(mini.run("local", plugin, *calls).values()) == {"right right", 0}

    fixed, result = fix(mini.wheel(tmp_path, {PLUGIN: plugin}), mini.site, tmp_path / "out")
    assert codes(result) == {("warning", "plugin-double-load")}
    guarded = mini.install(fixed, tmp_path / "site") / PLUGIN
    expected = dict.fromkeys(ENTRY_POINTS, "right absent") | {
        "TF_InitKernel": "right wrong",
        "own_calls": "right right",
        "graph": "wrong right right",
        "exit": 0,
    }
    assert mini.run("local", guarded, *calls, *["graph"] * 3) == expected
    run(f"{tools.arch}-linux-gnu-strip", guarded)
    assert mini.run("local", guarded, *calls, *["graph"] * 3) == expected
    first = mini.run("local", guarded, "TF_InitGraph")["TF_InitGraph"]
    assert first == ("right" if own_graph else "absent")
    assert fix(fixed, mini.site, tmp_path / "again")[1]["status"] == "unchanged"


def test_library_outside_the_plugin_folder_is_left_alone(tmp_path):
    mini = mini_tensorflow()
    wheel = mini.wheel(
        tmp_path, {"demo/libdemo.so": simple_op(tmp_path / "libdemo.so", DEFINITIONS)}
    )
    assert fix(wheel, mini.site, tmp_path / "out")[1]["status"] == "unchanged"


def test_plugin_whose_sibling_binds_to_an_entry_point_is_not_guarded(tmp_path):
    mini = mini_tensorflow()
    text = 'extern "C" bool TF_InitKernel();\nCHECK(helper) { return TF_InitKernel(); }'
    helper = simple_op(tmp_path / "libhelper.so", text, "-Wl,-soname,libhelper.so")
    plugin = simple_op(tmp_path / "libdemo.so", DEFINITIONS, "-Wl,--no-as-needed", helper)
    wheel = mini.wheel(tmp_path, {PLUGIN: plugin, "demo/libhelper.so": helper})
    (warning,) = withheld(wheel, mini.site, tmp_path / "out")
    assert "libhelper.so binds to TF_InitKernel" in warning["evidence"][0]
