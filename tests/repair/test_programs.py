"""A program in the wheel is no reason to refuse its libraries, and still runs after the repair."""

import subprocess
from itertools import product

import pytest

import tfrepair
from tests.repair.test_one_runtime import OWN_PROTO
from tests.support.cache import run
from tests.support.fakes import framework
from tests.support.mini import compile_mini, mini_tensorflow, right, source
from tests.support.toolchain import Toolchain

GCC = Toolchain()
LINKED = "-Wl,-rpath,$ORIGIN:$ORIGIN/../tensorflow,--no-as-needed"
SHARES = "CHECK(go) { OpDef m; return m.name == LookInside().empty_string; }"
KEEPS = "CHECK(go) { return internal::NextId() > 0 && internal::growth == 1; }"
STREAMS = '#include <sstream>\nCHECK(go) { std::ostringstream s; s << 1; return s.str() == "1"; }'
CALLS = 'extern "C" bool go(); int main() { go(); }'
USES = 'extern "C" bool go(); int main() { go(); return internal::Zero() + internal::allocations; }'
NEEDS_MORE = "namespace tensorflow { int Never(); } int main() { return Never(); }"


def objects(*files):
    return [compile_mini(GCC, file) for file in files]


def libraries(kind, folder, mini):
    """The one that is checked comes first."""

    def link(name, text, *rest):
        own = objects(source(folder, text, f"{name}.cc"))
        return GCC.link(folder / name, *own, LINKED, f"-Wl,-soname,{name}", *rest)

    if kind == "bundled runtime":
        runtime = link("libprotobuf-0123abcd.so.32", "", *objects("runtime.cc"))
        text = SHARES.replace("LookInside().empty_string", "&internal::fixed_address_empty_string")
        return [link("libop.so", text, runtime, *mini.link_flags), runtime]
    text, *rest = {
        "shared": (SHARES, *objects("runtime.cc", "messages.cc"), *mini.link_flags),
        "own proto": (OWN_PROTO + SHARES, *objects("runtime.cc"), *mini.link_flags),
        "isolated": (KEEPS, *objects("runtime.cc")),
        "static libstdc++": (STREAMS, "-static-libstdc++"),
    }[kind]
    return [link("libop.so", text, *rest)]


def program(kind, folder, mini, linked):
    copy = objects("runtime.cc")
    text, *rest = {
        "apart": (OWN_PROTO + "int main() {}", *copy, "-rdynamic"),
        "caller": (CALLS, *linked, "-s"),
        "user of the copy": (USES, *linked),
        "own copy": (USES, *copy, *linked),
        "same proto": (OWN_PROTO.replace("own.proto", "own2.proto") + USES, *copy, *linked),
        "user of the last": ("int main() { return internal::Zero(); }", linked[-1]),
        "for another release": (NEEDS_MORE, *linked, framework("Never")),
    }[kind]
    own = objects(source(folder, text, "tool.cc"))
    run(
        "g++",
        *own,
        LINKED,
        f"-Wl,--allow-shlib-undefined,-rpath-link,{mini.package}",
        *rest,
        "-o",
        folder / "tool",
    )
    return folder / "tool"


def runs(site):
    (site / "demo/tool").chmod(0o755)
    return subprocess.run([site / "demo/tool"], capture_output=True).returncode == 0


LIBRARIES = ("shared", "own proto", "isolated", "bundled runtime")
PROGRAMS = (
    *("apart", "caller", "user of the copy", "own copy", "same proto", "user of the last"),
    "for another release",
)
PAIRS = [
    pytest.param(a, b, marks=[] if b in ("own copy", "for another release") else pytest.mark.corpus)
    for a, b in [*product(LIBRARIES, PROGRAMS), ("static libstdc++", "caller")]
]


@pytest.mark.parametrize(("library", "tool"), PAIRS)
def test_the_libraries_are_repaired_and_the_program_still_runs(library, tool, tmp_path):
    mini = mini_tensorflow(mode="global")
    linked = libraries(library, tmp_path, mini)
    files = {f"demo/{f.name}": f for f in (*linked, program(tool, tmp_path, mini, linked))}
    wheel = mini.wheel(tmp_path, files)
    ran = runs(mini.install(wheel, tmp_path / "before"))

    (result,) = tfrepair.fix(wheel, tensorflow=mini.site, wheel_dir=tmp_path / "out", jobs=1)[
        "wheels"
    ]
    left = [f for f in result["targets"][0]["remaining"] if f["severity"] == "error"]
    assert [(f["library"], f["message"], f["evidence"]) for f in left if not f["repair"]] == []
    assert result["status"] == "repaired"
    site = mini.install(result["output"], tmp_path / "after")
    for mode in ("local", "global"):
        assert mini.run(mode, site / "demo/libop.so", "go") == right("go")
    assert runs(site) >= ran
