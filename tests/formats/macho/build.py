"""Mach-O fixtures, cross-built from testdata/macho without an SDK."""

from dataclasses import dataclass
from pathlib import Path

from tests.formats.macho.tools import apple
from tests.support.cache import ROOT, cached, digest, run
from tests.support.wheels import make_wheel, unpack

SOURCES = ROOT / "testdata/macho"
FRAMEWORK, CC = "libtensorflow_framework.2.dylib", "libtensorflow_cc.2.dylib"
OP = "demo/ops/_op.so"
RPATH = ("-rpath", "@loader_path/../../tensorflow")


def _sources():
    return digest([file.read_bytes() for file in sorted(SOURCES.iterdir())])


@dataclass(frozen=True)
class Build:
    arch: str = "arm64"
    fixups: str = "opcodes"  # or "chained"
    linker: str = "lld"  # or Apple's "ld64"

    def __str__(self):
        return f"{self.arch}-{self.fixups}-{self.linker}"

    def compile(self, source, *flags):
        """`source` names a file in testdata/macho, or is a few lines that use its api.h."""
        command = ["clang++-16", f"--target={self.arch}-apple-macos12", "-nostdinc", "-std=c++20"]
        command += ["-O2", "-fno-stack-protector", f"-I{SOURCES}", *flags]

        def make(folder):
            file = SOURCES / source
            if not source.endswith(".cc"):
                file = folder / "own.cc"
                file.write_text(f'#include "api.h"\n{source}\n')
            run(*command, "-c", file, "-o", folder / "unit.o")

        return cached("macho-objects", digest(command, source, _sources()), make) / "unit.o"

    def link(self, *inputs, name="_op.so", kind="-dylib", padding="0x400"):
        """Inputs are files, options, and sources (ending in `.cc` or `}`) to `compile` first."""
        words = [
            self.compile(word) if isinstance(word, str) and word.endswith((".cc", "}")) else word
            for word in inputs
        ]
        command = [apple("ld") if self.linker == "ld64" else "ld64.lld-16", kind]
        command += ["-arch", self.arch, "-platform_version", "macos", "12.0", "12.0"]
        command += ["-fixup_chains" if self.fixups == "chained" else "-no_fixup_chains"]
        command += ["-install_name", f"@rpath/{name}"] if kind == "-dylib" else []
        command += ["-headerpad", padding, *words, SOURCES / "libSystem.tbd"]

        def make(folder):
            run(*command, "-o", folder / name)

        return cached("macho-libraries", digest(command, _sources()), make) / name

    def tensorflow(self, abseil=True):
        """A site-packages with the miniature TensorFlow. `abseil` picks its protobuf's lock."""
        shutdown = self.compile("shutdown.cc", *["-DWITH_ABSEIL"] * abseil)
        framework = self.link("runtime.cc", "messages.cc", "core.cc", shutdown, name=FRAMEWORK)
        reader = "int tensorflow::ReaderBase() { return 7; }"
        cc = self.link(reader, framework, "-rpath", "@loader_path", name=CC)
        return site_with({FRAMEWORK: framework, CC: cc})

    @property
    def framework(self):
        return self.tensorflow() / "tensorflow" / FRAMEWORK

    def embedding_op(self, *own, flags=(), link=(), copy_first=False):
        """Failure A: an op with the runtime and a message linked in."""
        mine = [self.compile(source, *flags) for source in own or ("op.cc", "references.cc")]
        copy = [self.compile(source, *flags) for source in ("runtime.cc", "messages.cc")]
        objects = copy + mine if copy_first else mine + copy
        return self.link(*objects, self.framework, *link)

    def wheel(self, folder, files, **options):
        return make_wheel(folder, files, tag=f"py3-none-macosx_12_0_{self.arch}", **options)


def site_with(libraries):
    def make(site):
        (site / "tensorflow").mkdir()
        (site / "tensorflow-2.99.0.dist-info").mkdir()
        for name, library in libraries.items():
            (site / "tensorflow" / name).write_bytes(library.read_bytes())

    return cached("macho-sites", digest(libraries), make)


def universal(*libraries):
    def make(folder):
        run("llvm-lipo-16", "-create", *libraries, "-output", folder / "universal")

    return cached("macho-libraries", digest(libraries), make) / "universal"


def install(wheel, site: Path, folder: Path):
    """A site-packages with this wheel beside the TensorFlow in `site`."""
    unpack(wheel, folder)
    (folder / "tensorflow").symlink_to(site / "tensorflow")
    return folder


ARM = Build()
BOTH_FORMATS = [ARM, Build(fixups="chained")]
OTHER_BUILDS = [
    Build(arch, fixups, linker)
    for arch in ("arm64", "x86_64")
    for fixups in ("opcodes", "chained")
    for linker in ("lld", "ld64")
    if (arch, linker) != ("arm64", "lld")
]
