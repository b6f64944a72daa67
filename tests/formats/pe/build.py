"""A miniature Windows TensorFlow (testdata/pe) and ops for it, built with clang and lld-link."""

import re
from dataclasses import dataclass
from pathlib import Path

from tests.support.cache import ROOT, cached, digest, run
from tests.support.wheels import make_wheel

SOURCES = ROOT / "testdata/pe"
CHECKS = re.findall(r"^CHECK\((\w+)\)", (SOURCES / "references.cc").read_text(), re.MULTILINE)
INTERNAL, COMMON = "_pywrap_tensorflow_internal.pyd", "_pywrap_tensorflow_common.dll"
OP = "demo/_op.dll"
PREAMBLE = """#include "api.h"
using namespace tensorflow;
using namespace google::protobuf;
using namespace google::protobuf::internal;
"""
_NOT_EXPORTED = r"PoolSize|ShutdownData|ThreadCache|^\?\?_|^[^?]"
_SYSTEM = {
    "kernel32.dll": re.findall(r"^IMPORT .*?(\w+)\(", (SOURCES / "system.h").read_text(), re.M),
    "vcruntime140.dll": ["__CxxFrameHandler3", "_CxxThrowException", "__std_terminate"],
}
_TEXTS = digest(
    [file.read_bytes() for file in sorted(SOURCES.iterdir())], Path(__file__).read_text()
)


def compile_object(source, *flags):
    """`source` is a file of testdata/pe, or a few lines of C++."""
    name = source if source.endswith(".cc") else "own.cc"

    def make(folder):
        file = SOURCES / name
        if name != source:
            file = folder / name
            file.write_text(PREAMBLE + source)
        command = ["clang++-16", "--target=x86_64-pc-windows-msvc", "-std=c++17", "-nostdinc", "-w"]
        command += ["-O2", "-fno-builtin", "-fno-threadsafe-statics", f"-I{SOURCES}", *flags]
        run(*command, "-c", file, "-o", folder / f"{file.stem}.obj")

    return next(cached("pe", f"{name}-{digest(_TEXTS, source, flags)}", make).glob("*.obj"))


def import_library(dll, names):
    def make(folder):
        (folder / "exports.def").write_text("\n".join([f'LIBRARY "{dll}"', "EXPORTS", *names]))
        run("llvm-dlltool-16", "-m", "i386:x86-64", "-d", "exports.def", "-l", "a.lib", cwd=folder)

    return cached("pe", f"lib-{digest(dll, names)}", make) / "a.lib"


def link(output, *inputs):
    """Writes a linker map beside the library."""
    output.parent.mkdir(parents=True, exist_ok=True)
    kind = ["/subsystem:console"]
    if output.suffix != ".exe":
        kind = ["/dll", compile_object("startup.cc")]
    system = [import_library(*item) for item in _SYSTEM.items()]
    options = [f"/out:{output}", f"/map:{output.with_suffix('.map')}", "/nodefaultlib"]
    run("lld-link-16", *options, *inputs, *kind, *system)
    return output


def public_names(*objects):
    """The names that TensorFlow exports of these objects, as lines of a .def file."""
    lines = run("llvm-nm-16", "--defined-only", "--extern-only", *objects).splitlines()
    symbols = sorted({tuple(line.split()[1:]) for line in lines if len(line.split()) == 3})
    return [
        name + " DATA" * (kind != "T")
        for kind, name in symbols
        if not re.search(_NOT_EXPORTED, name)
    ]


def exporting(output, names, *inputs):
    output.parent.mkdir(parents=True, exist_ok=True)
    output.with_suffix(".def").write_text("\n".join(["EXPORTS", *names]))
    return link(output, *inputs, f"/def:{output.with_suffix('.def')}")


@dataclass(frozen=True)
class Mini:
    """`site` holds `tensorflow/` and its .dist-info, and serves as a --tensorflow target."""

    site: Path

    @property
    def libraries(self):
        """In the order that `import tensorflow` loads them."""
        files = (self.site / "tensorflow/python" / name for name in (COMMON, INTERNAL))
        return [file for file in files if file.exists()]


def tensorflow_objects():
    return [compile_object(name) for name in ("runtime.cc", "messages.cc", "core.cc")]


def mini_tensorflow(layout="old", without="$^"):
    """In the "old" layout one library exports everything, as in TensorFlow 2.10.

    In the "new" one, as in 2.21, that library is nearly empty and so is the framework.
    """

    def make(site):
        folder, objects = site / "tensorflow/python", tensorflow_objects()
        names = [name for name in public_names(*objects) if not re.search(without, name)]
        if layout == "old":
            exporting(folder / INTERNAL, names, *objects)
        else:
            stays = [name for name in names if "ReaderBase" in name]
            exporting(folder / COMMON, [name for name in names if name not in stays], *objects)
            exporting(folder / INTERNAL, stays, *objects)
            link(folder.parent / "tensorflow_framework.2.dll")
        (site / "tensorflow_cpu-2.99.0.dist-info").mkdir()

    return Mini(cached("pe", f"tensorflow-{layout}-{digest(_TEXTS, without)}", make))


def op(output, source, embeds=(), flags=(), options=(), provider=INTERNAL):
    """A library that links the sources in `embeds`, and imports the rest from `provider`."""
    objects = [compile_object(name, *flags) for name in (source, *embeds)]
    imported = [file for file in tensorflow_objects() if f"{file.stem}.cc" not in embeds]
    return link(output, *objects, import_library(provider, public_names(*imported)), *options)


def wheel(folder, files, **options):
    return make_wheel(folder, files, tag="py3-none-win_amd64", **options)
