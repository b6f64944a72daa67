"""A miniature TensorFlow of our own (testdata/mini), for fast tests on both architectures."""

import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.cache import ROOT, cached, digest, run
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, unpack

SOURCES = ROOT / "testdata/mini"
FRAMEWORK = "libtensorflow_framework.so.2"
CHECKS = re.findall(r"^CHECK\((\w+)\)", (SOURCES / "references.cc").read_text(), re.MULTILINE)
OP = "demo/ops/_op.so"


@dataclass(frozen=True)
class Mini:
    """`site` holds `tensorflow/` and its .dist-info, and serves as a --tensorflow target."""

    site: Path
    arch: str

    @property
    def package(self):
        return self.site / "tensorflow"

    @property
    def link_flags(self):
        return ["-Wl,--no-as-needed", f"-L{self.package}", f"-l:{FRAMEWORK}"]

    def wheel(self, folder, files, **options):
        return make_wheel(folder, files, tag=f"py3-none-manylinux_2_28_{self.arch}", **options)

    def install(self, wheel, folder):
        """A site-packages with the wheel and this TensorFlow in it."""
        unpack(wheel, folder)
        (folder / "tensorflow").symlink_to(self.package)
        return folder

    def run(self, mode, *words):
        """Load libraries and call checks (see host.c). Returns {check: verdict} and "exit"."""
        emulator = [f"qemu-{self.arch}", "-L", f"/usr/{self.arch}-linux-gnu"]
        command = [*(emulator if self.arch != platform.machine() else []), self.site / "host"]
        command += [mode, self.package / "libtensorflow_cc.so.2", *words]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        results = {}
        for line in done.stdout.splitlines():
            name, verdict = line.split()
            results[name] = f"{results[name]} {verdict}" if name in results else verdict
        return results | {"exit": done.returncode and f"{done.returncode}: {done.stderr}"}


def right(*checks):
    """What `Mini.run` returns when all of these pass."""
    return dict.fromkeys(checks, "right") | {"exit": 0}


def source(folder, text, name="op.cc"):
    """A source file that can use the miniature's API."""
    folder.mkdir(parents=True, exist_ok=True)
    preamble = '#include "core.h"\nusing namespace tensorflow;\nusing namespace google::protobuf;\n'
    (folder / name).write_text(preamble + text)
    return folder / name


def compile_mini(tools, file, *flags):
    headers = digest([header.read_bytes() for header in sorted(SOURCES.glob("*.h"))])
    return tools.compile(SOURCES / file, f"-I{SOURCES}", f"-DHEADERS={headers}", *flags)


def mini_tensorflow(arch="x86_64", mode="local", version="2.99.0", flags=()):
    def make(site):
        tools, package = Toolchain(arch), site / "tensorflow"
        objects = [compile_mini(tools, f, *flags) for f in ("runtime.cc", "messages.cc", "core.cc")]
        tools.link(package / FRAMEWORK, *objects, f"-Wl,-soname,{FRAMEWORK}")
        text = "namespace tensorflow { int ReaderBase() { return 7; } }"
        (site / "cc.lds").write_text("tensorflow { global: *; };")
        tools.link(
            package / "libtensorflow_cc.so.2",
            compile_mini(tools, source(site, text, "cc.cc")),
            *Mini(site, arch).link_flags,
            f"-Wl,-soname,libtensorflow_cc.so.2,-rpath,$ORIGIN,--version-script,{site}/cc.lds",
        )
        run(f"{arch}-linux-gnu-gcc", SOURCES / "host.c", "-o", site / "host", "-ldl")
        (package / "python").mkdir()
        (package / "__init__.py").write_text("raise SystemExit('tfrepair imported TensorFlow')\n")
        if mode == "global":
            (package / "python/pywrap_dlopen_global_flags.py").touch()
        info = site / f"tensorflow_cpu-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: tensorflow-cpu\nVersion: {version}\n")

    texts = [file.read_bytes() for file in sorted(SOURCES.iterdir())]
    return Mini(cached("mini", f"{arch}-{mode}-{digest(version, flags, texts)}", make), arch)


def mini_with(folder, text, mode="local", arch="x86_64"):
    """A miniature in `folder`, whose framework has this C++ too."""
    tools = Toolchain(arch)
    mini = Mini(shutil.copytree(mini_tensorflow(arch, mode).site, folder), arch)
    files = ("runtime.cc", "messages.cc", "core.cc", source(folder, text, "more.cc"))
    objects = [compile_mini(tools, file) for file in files]
    tools.link(mini.package / FRAMEWORK, *objects, f"-Wl,-soname,{FRAMEWORK}")
    return mini


def embedding_op(output, tools, style, own=("references.cc",), runtime=True, flags=(), link=()):
    """An op that embeds the miniature's messages, and its runtime unless told otherwise."""
    flags = list(flags)
    if style == "hidden":
        flags += ["-fvisibility=hidden", *["-DDECLARE_HIDDEN"] * runtime]
    copy = ["messages.cc", *["runtime.cc"] * runtime]
    return tools.link_copy(
        output,
        [compile_mini(tools, file, *flags) for file in own],
        [compile_mini(tools, file, *flags) for file in copy],
        style,
        *mini_tensorflow(tools.arch).link_flags,
        *link,
        keep="[a-ce-z]*; data_*",
    )


def simple_op(output, text, *link, tools=None):
    """A library built from a few lines of C++."""
    tools = tools or Toolchain()
    file = source(output.parent, text, output.name.partition(".")[0] + ".cc")
    return tools.link(output, compile_mini(tools, file), *link)


def linked_library(folder, name, text, *link):
    """The same, with a soname, and an rpath to the libraries beside it."""
    flags = f"-Wl,-soname,{name},-rpath,$ORIGIN,--no-as-needed"
    return simple_op(folder / name, text, flags, *link)


def faulty_op(arch="x86_64"):
    """A cached op that needs a relink and an rpath, for tests about the wheel around it."""
    texts = [file.read_bytes() for file in sorted(SOURCES.iterdir())]

    def make(folder):
        embedding_op(folder / "_op.so", Toolchain(arch), "version-script")

    return cached("mini", f"op-{arch}-{digest(texts)}", make) / "_op.so"
