"""One ELF build: the op with its copy, the oracle, and running either."""

import platform
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tests.differential import elf_options
from tests.differential.builds import COPIES, Behaviour, Build, Subject
from tests.differential.workshop import Workshop, miniature
from tests.support import mini
from tests.support.toolchain import Toolchain

_PATIENCE = 20  # seconds; a run takes a tenth of one
_DEBUG_FILES = {"unstripped": "unstripped.so", "debug": "_op.debug", "map": "_op.map"}


@cache
def framework_site(arch):
    """A --tensorflow target, with the host program in it."""
    sources = [miniature() / name for name in (*COPIES["both"], "core.cc")]
    # An op that is compiled for the initial-exec model can import only static thread-local storage.
    flags = ["-std=c++17", "-O2", "-fPIC", "-ftls-model=initial-exec", "-shared"]
    output = [f"-Wl,-soname,{mini.FRAMEWORK}", "-o", f"tensorflow/{mini.FRAMEWORK}"]
    files = {
        "host.c": (mini.SOURCES / "host.c").read_text(),
        "tensorflow/__init__.py": "",
        "tensorflow_cpu-2.99.0.dist-info/METADATA": "Name: tensorflow-cpu\nVersion: 2.99.0\n",
    }
    return Workshop().make(
        f"framework-{arch}",
        [f"{arch}-linux-gnu-g++", *flags, *sources, *output],
        [f"{arch}-linux-gnu-gcc", "host.c", "-o", "host", "-ldl"],
        files=files,
    )


def linker_flags(linker):
    if linker == "mold":  # a cross gcc finds it only as the `ld` of a folder
        return [f"-B{Path(shutil.which('mold')).parents[1]}/libexec/mold", "-Wl,--no-threads"]
    if linker == "lld":
        folder = Path(shutil.which("ld.lld-16")).resolve().parent
        return ["-fuse-ld=lld", f"-B{folder}", "-Wl,--threads=1"]
    return [f"-fuse-ld={linker}"]


def _observe(command):
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=_PATIENCE
        )
    except subprocess.TimeoutExpired:
        return Behaviour((), "hang")
    return Behaviour.of(done)


class ElfBuild(Build):
    format = "elf"
    arches = elf_options.ARCHES
    share = 1

    def draw_compiling(self, random):
        self.compiling = elf_options.draw_compiling(random)
        self.arch = self.compiling.arch
        return self.compiling.copy

    def draw_linking(self, random):
        self.linking = elf_options.draw_linking(random, self.compiling)

    @property
    def traits(self):
        compiling, linking = self.compiling, self.linking
        return (
            *(self.arch, compiling.compiler, linking.linker, linking.style),
            *[f"exports={linking.exports}"] * (linking.style == "version-script"),
            *(f"copy={compiling.copy}", f"symbols={linking.symbols}"),
            *(*compiling.flags, *compiling.copy_flags, *linking.flags, *linking.runtimes),
            *["--emit-relocs"] * linking.records,
            *["unity"] * compiling.unity + ["partial link"] * linking.partial,
        )

    @property
    def groups(self):
        if self.compiling.unity:
            return ("one file with the copy",)
        if self.compiling.lto:
            return ("link-time optimisation",)
        if self.compiling.model != "small":
            return ("another code model",)
        if self.linking.symbols not in elf_options.FULL_SYMBOLS:
            return (f"symbols: {self.linking.symbols}",)
        return ("ordinary", *["ordinary with --emit-relocs"] * self.linking.records)

    @property
    def framework(self):
        return framework_site(self.arch) / "tensorflow" / mini.FRAMEWORK

    def subject(self):
        symbols = self.linking.symbols
        kind = symbols.partition("+")[2]
        flags = [*self.linking.flags, *[symbols] * symbols.startswith("-")]
        flags += ["-Wl,-Map,_op.map"] * (kind == "map")
        flags += ["-Wl,--emit-relocs"] * self.linking.records
        after = {
            "unstripped": [["cp", "_op.so", "unstripped.so"]],
            "debug": [[self._tool("objcopy"), "--only-keep-debug", "_op.so", "_op.debug"]],
        }.get(kind, [])
        if symbols in elf_options.STRIP:
            after.append([self._tool("strip"), elf_options.STRIP[symbols], "_op.so"])
        library = self._link_with_copy("input", self.linking.linker, flags, after)
        debug_files = (library.with_name(_DEBUG_FILES[kind]),) if kind else ()
        tag = f"manylinux_2_28_{self.arch}"
        return Subject(library, "demo/_op.so", tag, framework_site(self.arch), debug_files)

    def twin(self):
        """The same link with all its symbols and the linker's records."""
        linker = self.linking.linker
        flags = elf_options.with_records(linker, self.linking.flags)
        if (linker, self.arch) == ("gold", "aarch64"):
            linker = "bfd"  # gold records the wrong places for one input section of the code
        elif self.linking.records:
            return self.subject().library
        return self._link_with_copy("twin", linker, [*flags, "-Wl,--emit-relocs"])

    def oracle(self):
        return self._link_without_copy("oracle", elf_options.linkers(self.compiling)[0], ())

    def control(self):
        return self._link_without_copy("control", self.linking.linker, self.linking.flags)

    def run(self, library):
        site = framework_site(self.arch)
        emulator = [f"qemu-{self.arch}", "-L", f"/usr/{self.arch}-linux-gnu"]
        host = [*emulator * (self.arch != platform.machine()), site / "host"]
        words = [self.framework, library, "show_start", *self.op.exported, "run_kernels"]
        found = {}
        for mode in ("local", "global"):
            self.workshop.say(*host, mode, *words)
            found[mode] = _observe([*host, mode, *words])
        return found

    def _tool(self, name):
        return f"{self.arch}-linux-gnu-{name}"

    @property
    def _driver(self):
        command = Toolchain(self.arch, self.compiling.compiler).command
        return [*command, "-fPIC", *self.compiling.flags]

    def _link_command(self, linker, inputs):
        framework = mini.Mini(framework_site(self.arch), self.arch).link_flags
        output = ["-shared", "-Wl,--build-id", "-o", "_op.so"]
        return [*self._driver, *linker_flags(linker), *output, *inputs, *framework]

    def _link_without_copy(self, name, linker, flags):
        folder = "own-for-oracle" if self.compiling.copy_flags else "own"
        command = self._link_command(linker, self.own_objects(self._driver, folder).values())
        return self.workshop.make(name, [*command, *flags]) / "_op.so"

    def _link_with_copy(self, name, linker, flags, after=()):
        linking = self.linking
        compiler = [*self._driver, *self.compiling.copy_flags]
        objects = self.objects(compiler, unity=self.compiling.unity)
        inputs = list(objects)
        before, files = [], {}
        flags = [*linking.runtimes, *flags]
        if linking.style.startswith("symbolic"):
            flags.append(f"-Wl,-B{linking.style}")
        elif linking.style == "version-script":
            files["exports.lds"] = f"{{ global: {linking.exports}; local: *; }};\n"
            flags.append("-Wl,--version-script,exports.lds")
        elif linking.style == "exclude-libs":
            members = [file for file in inputs if objects[file] == "copy"]
            archiver = "llvm-ar-16" if self.compiling.compiler == "clang" else self._tool("gcc-ar")
            before.append([archiver, "rcs", "libcopy.a", *members])
            inputs = [*(file for file in inputs if objects[file] == "own"), "libcopy.a"]
            flags.append("-Wl,--exclude-libs,ALL")
        if linking.partial:  # groups that stay groups would change the order of the initialisers
            before = [[self._tool("ld"), "-r", "--force-group-allocation", "-o", "part.o", *inputs]]
            inputs = ["part.o"]
        command = [*self._link_command(linker, inputs), *flags]
        return self.workshop.make(name, *before, command, *after, files=files) / "_op.so"
