"""One Mach-O build, run under the emulator."""

from functools import cache

from tests.differential.builds import COPIES, LEVELS, Behaviour, Build, Subject, pick, some
from tests.differential.workshop import Workshop, miniature
from tests.formats.macho.build import FRAMEWORK
from tests.formats.macho.dyld import Failure, Process
from tests.formats.macho.tools import apple

_APPLE_NAMES = {"x86_64": "x86_64", "aarch64": "arm64"}
_SYMBOLS = {
    "full": 65,
    "full+map": 10,
    "stripped": 5,
    "stripped+unstripped": 10,
    "stripped+map": 10,
}


def _compiler(arch):
    target = f"--target={_APPLE_NAMES[arch]}-apple-macos12"
    return ["clang++-16", target, "-nostdinc", "-fno-stack-protector"]


def _linker(arch, name, linker="lld"):
    command = [apple("ld") if linker == "ld64" else "ld64.lld-16", "-dylib"]
    command += ["-arch", _APPLE_NAMES[arch], "-platform_version", "macos", "12.0", "12.0"]
    command += ["-install_name", f"@rpath/{name}", "-headerpad_max_install_names"]
    return [*command, miniature() / "libSystem.tbd"]


@cache
def _framework(arch):
    names = (*COPIES["both"], "core.cc")
    objects = [name.replace(".cc", ".o") for name in names]
    site = Workshop().make(
        f"framework-macho-{arch}",
        [*_compiler(arch), "-std=c++17", "-O2", "-c", *(miniature() / name for name in names)],
        [*_linker(arch, FRAMEWORK), *objects, "-o", f"tensorflow/{FRAMEWORK}"],
        files={"tensorflow/__init__.py": "", "tensorflow-2.99.0.dist-info/METADATA": ""},
    )
    return site / "tensorflow" / FRAMEWORK


class _Process(Process):
    """It also prints, and runs the exit handlers."""

    def __init__(self, arch):
        super().__init__(_APPLE_NAMES[arch])
        self.output, self.handlers = b"", []

    def exit(self):
        while self.handlers:
            self.run(*self.handlers.pop())

    def _libsystem(self, name, first, second, third):
        match name:
            case "_write":
                self.output += self.cpu.mem_read(second, third)
                return third
            case "___cxa_atexit":
                self.handlers.append((first, second))
                return 0
            case "_memset":
                self.cpu.mem_write(first, bytes([second & 0xFF]) * third)
                return first
            case "_bzero" | "___bzero":
                return self._libsystem("_memset", first, 0, second)
            case "___cxa_pure_virtual":
                raise Failure("pure virtual function called")
        scalar = {"__Znam": "__Znwm", "__ZdaPv": "__ZdlPv"}.get(name, name)
        return super()._libsystem(scalar, first, second, third)


class MachOBuild(Build):
    format = "macho"
    arches = tuple(_APPLE_NAMES)
    share = 0.1

    def draw_compiling(self, random):
        self.arch = random.choice(self.arches)
        self.flags = (pick(random, LEVELS), *some(random, {"-g": 0.5, "-fvisibility=hidden": 0.4}))
        self.embedded = pick(random, {"both": 80, "messages": 20})
        return self.embedded

    def draw_linking(self, random):
        self.linker = random.choice(("lld", "ld64"))
        self.symbols = pick(random, _SYMBOLS)
        self.options = (random.choice(("-fixup_chains", "-no_fixup_chains")),)
        self.options += some(random, {"-dead_strip": 0.4, "-exported_symbol _check_*": 0.3})

    @property
    def traits(self):
        facts = (f"copy={self.embedded}", f"symbols={self.symbols}")
        return (self.arch, self.linker, *facts, *self.flags, *self.options)

    @property
    def groups(self):
        return (
            f"symbols: {self.symbols}" + " -g" * (self.symbols == "full" and "-g" in self.flags),
            *["with a map"] * self.symbols.endswith("+map"),
        )

    def subject(self):
        objects = self.objects([*_compiler(self.arch), *self.flags])
        options = " ".join(self.options).split()
        commands = [[*self._link_command(self.linker, objects), *options, "-map", "_op.map"]]
        if self.symbols.startswith("stripped"):
            commands += [["cp", "_op.so", "unstripped.so"], [apple("strip"), "-x", "-S", "_op.so"]]
        folder = self.workshop.make("input", *commands)
        debug = {"": [], "map": ["_op.map"], "unstripped": ["unstripped.so"]}
        debug_files = tuple(folder / name for name in debug[self.symbols.partition("+")[2]])
        site, tag = _framework(self.arch).parents[1], f"macosx_12_0_{_APPLE_NAMES[self.arch]}"
        return Subject(folder / "_op.so", "demo/_op.so", tag, site, debug_files)

    def oracle(self):
        objects = self.own_objects([*_compiler(self.arch), *self.flags]).values()
        return self.workshop.make("oracle", self._link_command("lld", objects)) / "_op.so"

    def run(self, library):
        return {mode: self._emulate(library, mode) for mode in ("local", "global")}

    def _emulate(self, library, mode):
        process, ending = _Process(self.arch), ""
        try:
            framework = process.open(_framework(self.arch))
            op = process.open(library, local=mode == "local")
            process.call(framework, "show_start")
            for check in self.op.exported:
                if f"_{check}" not in op.exports:
                    raise Failure(f"{check} is not exported")
                process.call(op, check)
            process.call(framework, "run_kernels")
            process.exit()
        except Failure as failure:
            ending = str(failure)
        return Behaviour(tuple(process.output.decode(errors="replace").splitlines()), ending)

    def _link_command(self, linker, objects):
        command = _linker(self.arch, "_op.so", linker)
        return [*command, *objects, _framework(self.arch), "-o", "_op.so"]
