"""One op library of real code, with the real protobuf, abseil and TensorFlow's messages in it."""

import re
import shutil
from dataclasses import replace
from functools import cache
from random import Random

from tests.differential import elf_options
from tests.differential.builds import interleave
from tests.differential.elf import linker_flags
from tests.oracle import sources
from tests.support.cache import digest, download, run
from tests.support.ops import SOURCES, compile_flags
from tests.support.protobuf import static_protobuf
from tests.support.tensorflow import package_folder, tensorflow
from tests.support.toolchain import Toolchain

RELEASE = "2.15.1"
LINKS_PER_PROJECT = 10
_SECTIONS = ("-ffunction-sections", "-fdata-sections")
# Static libraries come prebuilt, so the copy has options of its own: compiler, flags.
_COPIES = {
    ("x86_64", False): (("g++", ("-O2",)), ("clang++-16", ("-O0",))),
    ("x86_64", True): (("g++", ("-O2", "-fvisibility=hidden")),),
    ("aarch64", False): (("aarch64-linux-gnu-g++", ("-O2", *_SECTIONS)),),
}
_STRIPPED = ("-s", "-Wl,-x", "strip -x")
EXPORTING = ("exported", "symbolic", "symbolic-functions")


def target(arch):
    if arch == "x86_64":
        return tensorflow(RELEASE)
    return download(f"tensorflow-cpu-aws=={RELEASE}", ("manylinux2014_aarch64",))


@cache
def _messages():
    """The generated sources of op_def.proto and of all that it imports."""
    include = package_folder(tensorflow(RELEASE)) / "include"
    protos = ["tensorflow/core/framework/op_def.proto"]
    for proto in protos:
        imports = re.findall(r'^import (?:public )?"(.*)";', (include / proto).read_text(), re.M)
        protos += [name for name in imports if name not in protos]
    return sorted(sources.generated(include, protos).rglob("*.pb.cc"))


def _without_miniature(flags):
    """TensorFlow keeps its thread-local variables at no fixed offset."""
    return tuple(flag for flag in flags if not flag.startswith(("-D", "-ftls-model")))


class RealBuild:
    """One seed. Making it only draws the options."""

    def __init__(self, seed, projects=None):
        self.seed, number = seed, seed // LINKS_PER_PROJECT
        projects = projects or [name for name, p in sources.PROJECTS.items() if "spare" not in p]
        self.project = projects[number % len(projects)]
        random = Random(f"real {number}")
        while True:
            drawn = elf_options.draw_compiling(random)
            usual = drawn.model == "small" and not drawn.lto
            rarer = drawn.arch == "aarch64" and random.random() < 0.6
            if usual and not rarer and (drawn.arch, drawn.hidden) in _COPIES:
                break
        unity = sources.PROJECTS[self.project].get("unity", False) and random.random() < 0.7
        flags = _without_miniature(drawn.flags)
        self.compiling = replace(drawn, flags=flags, copy_flags=(), unity=unity)
        self.arch = drawn.arch
        self.copy = random.choice(_COPIES[drawn.arch, drawn.hidden])
        self._order = f"real order {seed}"
        random = Random(f"real link {seed}")
        self.linking = elf_options.draw_linking(random, self.compiling)
        if self.linking.style in EXPORTING and random.random() < 0.3:
            self.linking = replace(self.linking, symbols="-s", records=False)

    @property
    def traits(self):
        compiling, linking = self.compiling, self.linking
        return (
            *(self.project, self.arch, compiling.compiler, linking.linker, linking.style),
            *(f"copy={''.join((self.copy[0], *self.copy[1]))}", f"symbols={linking.symbols}"),
            *(*compiling.flags, *linking.flags, *linking.runtimes),
            *["--emit-relocs"] * linking.records,
            *["unity"] * compiling.unity + ["partial link"] * linking.partial,
        )

    @property
    def groups(self):
        linking = self.linking
        if linking.symbols not in _STRIPPED:
            full = linking.symbols in elf_options.FULL_SYMBOLS
            return ("unstripped" if full else "with a debug file, or after strip -g",)
        if linking.style not in EXPORTING:
            return ("stripped, with a hidden copy",)
        return ("stripped, with an exported copy", f"stripped, {linking.style}")

    @property
    def _driver(self):
        return [*Toolchain(self.arch, self.compiling.compiler).command, *self.compiling.flags]

    def inputs(self):
        """The op's object files, those of the messages, and the static libraries."""
        compiler, flags = self.copy
        headers = compile_flags(tensorflow(RELEASE))
        files, options = sources.project(self.project)
        files = [sources.unity(files)] if self.compiling.unity else files
        own = sources.objects(self.project, [*self._driver, *options], files)
        for name, command in (("api_user", self._driver), ("message_op", [compiler, *flags])):
            file = SOURCES / f"{name}.cc"
            version = f"-DVERSION={digest(file.read_text())}"
            own += sources.objects(name, [*command, *headers, version], [file])
        messages = sources.objects("messages", [compiler, *flags, *headers], _messages())
        return own, messages, [static_protobuf(compiler, flags), sources.abseil([compiler, *flags])]

    def link(self, folder):
        """Write `_op.so`, `unstripped.so` and `_op.map`. Returns the op's own object files."""
        linking, tool = self.linking, f"{self.arch}-linux-gnu-"
        own, messages, libraries = self.inputs()
        flags = [*linking.runtimes, *linking.flags, *["-Wl,--emit-relocs"] * linking.records]
        order = [*interleave(Random(self._order), own, messages)]
        if linking.style.startswith("symbolic"):
            flags.append(f"-Wl,-B{linking.style}")
        elif linking.style == "exclude-libs":
            order, libraries = own, [sources.archive(messages), *libraries]
            flags.append("-Wl,--exclude-libs,ALL")
        elif linking.style == "version-script":
            exports = linking.exports.replace("check_*", "use_the_api")
            (folder / "exports.lds").write_text(f"{{ global: {exports}; local: *; }};")
            flags.append("-Wl,--version-script,exports.lds")
        if linking.partial:
            run(f"{tool}ld", "-r", "-Map=part.map", "-o", "part.o", *order, cwd=folder)
            order = ["part.o"]
        command = [*self._driver, *linker_flags(linking.linker), "-shared", "-Wl,--build-id"]
        command += [*order, *libraries, *flags, "-Wl,-Map=_op.map,--no-demangle"]
        run(*command, "-o", "unstripped.so", cwd=folder)
        strip = {"-s": "-s", "-Wl,-x": "-x", **elf_options.STRIP}.get(linking.symbols)
        if strip:
            run(f"{tool}strip", strip, "-o", "_op.so", "unstripped.so", cwd=folder)
        else:
            shutil.copy(folder / "unstripped.so", folder / "_op.so")
        return own

    def debug_files(self, folder):
        kind = self.linking.symbols.partition("+")[2]
        return (folder / ("_op.map" if kind == "map" else "unstripped.so"),) if kind else ()
