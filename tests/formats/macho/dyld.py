"""A process under Unicorn, with a model of dyld. LIEF reads the files, so tfrepair has no part."""

import os
import re
import struct
from pathlib import Path

import lief
import unicorn as uc
from unicorn import arm64_const, x86_const

SYSTEM, HEAP, STACK, FIRST_IMAGE, REGION = 0x10000000, 0x20000000, 0x30000000, 1 << 32, 1 << 20
MASK = (1 << 64) - 1
FLAT_LOOKUP, WEAK_LOOKUP = -2, -3
PTHREAD_MUTEX_SIGNATURE = 0x32AAABA7
MOST_INSTRUCTIONS = 200_000
# What a flat lookup finds in Python and the system's libraries.
OUTSIDE = re.compile(
    r"_?_Py|__Z[nd]|__ZN?St|__ZTVN10__cxxabi|___|__Unwind|__tlv_|_abort$|dyld_stub_binder"
)
WEAK_IN_LIBCXX = re.compile(r"__Z[nd]|__ZT[IS]St\d+[a-z_]+$")
MachO = lief.MachO


class Failure(Exception):
    """The process would have crashed, hung or failed to load."""


class Image:
    def __init__(self, path, arch, base, hidden):
        self.path, self.base, self.hidden = path, base, hidden
        self.fat = MachO.parse(str(path))
        cpu = MachO.Header.CPU_TYPE.ARM64 if arch == "arm64" else MachO.Header.CPU_TYPE.X86_64
        self.file = next(binary for binary in self.fat if binary.header.cpu_type == cpu)
        own = [d for d in self.file.libraries if d.command == MachO.LoadCommand.TYPE.ID_DYLIB]
        self.name = own[0].name if own else None
        self.needed = [library.name for library in self.file.libraries if library not in own]
        self.rpaths = [rpath.path for rpath in self.file.rpaths]
        if len({*self.needed, *self.rpaths}) < len(self.needed) + len(self.rpaths):
            raise Failure(f"{path.name} has a duplicate load command")
        trie = self.file.dyld_info or self.file.dyld_exports_trie
        self.exports = {e.symbol.name: (base + e.address, bool(e.flags & 4)) for e in trie.exports}
        self.has_weak = self.file.header.has(MachO.Header.FLAGS.WEAK_DEFINES)
        self.dependencies = []

    def sections(self, *types):
        return [section for section in self.file.sections if section.type.value in types]


class Process:
    def __init__(self, arch="arm64", initialise=True):
        self.arch, self.initialise = arch, initialise
        self.images, self.system, self.allocated = [], [], set()
        self.heap_top = HEAP
        if arch == "arm64":
            self.cpu = uc.Uc(uc.UC_ARCH_ARM64, uc.UC_MODE_ARM)
            self.cpu.ctl_set_cpu_model(arm64_const.UC_CPU_ARM64_MAX)
            names = ("X0", "X1", "X2", "X0", "SP", "PC")
            registers = [getattr(arm64_const, f"UC_ARM64_REG_{name}") for name in names]
        else:
            self.cpu = uc.Uc(uc.UC_ARCH_X86, uc.UC_MODE_64)
            names = ("RDI", "RSI", "RDX", "RAX", "RSP", "RIP")
            registers = [getattr(x86_const, f"UC_X86_REG_{name}") for name in names]
        *self.arguments, self.result, self.sp, self.pc = registers
        for start in (SYSTEM, HEAP, STACK):
            self.cpu.mem_map(start, REGION)
        ret = b"\xc0\x03\x5f\xd6" if arch == "arm64" else b"\xc3" * 4
        self.cpu.mem_write(SYSTEM, ret * (REGION // 4))
        self.cpu.hook_add(uc.UC_HOOK_CODE, self._system_call, None, SYSTEM, SYSTEM + REGION - 8)

    def word(self, address):
        return struct.unpack("<Q", self.cpu.mem_read(address, 8))[0]

    def _put(self, address, value):
        self.cpu.mem_write(address, struct.pack("<Q", value & MASK))

    def open(self, path, local=False):
        """dlopen. RTLD_LOCAL hides the one image from weak and flat lookups."""
        first = len(self.images)
        root = self._image(Path(path), local)
        for image in (new for index, new in enumerate(self.images) if index >= first):
            image.dependencies = [self._dependency(image, root, name) for name in image.needed]
        for image in self.images[first:]:
            self._map(image)
        for image in reversed(self.images[first:]) if self.initialise else ():
            self._run_initialisers(image)
        return root

    def _image(self, path, hidden=False):
        path = path.resolve()
        if not any(image.path == path for image in self.images):
            self.images.append(Image(path, self.arch, FIRST_IMAGE * (len(self.images) + 1), hidden))
        return next(image for image in self.images if image.path == path)

    def _dependency(self, image, root, name):
        if name.startswith(("/usr/lib/", "/System/")):
            return None
        for loaded in self.images:
            if name == loaded.name and name.startswith("@rpath/"):
                return loaded
        candidates = [(image, name)]
        candidates += [(i, name.replace("@rpath", r)) for i in (image, root) for r in i.rpaths]
        for owner, candidate in candidates:
            path = Path(os.path.normpath(candidate.replace("@loader_path", str(owner.path.parent))))
            if path.is_file():
                return self._image(path)
        raise Failure(f"Library not loaded: {name}")

    def _map(self, image):
        file, base = image.file, image.base
        segments = [segment for segment in file.segments if segment.name != "__LINKEDIT"]
        for segment in segments:
            self.cpu.mem_map(base + segment.virtual_address, segment.virtual_size)
            self.cpu.mem_write(base + segment.virtual_address, bytes(segment.content))
        for rebase in file.relocations:
            place = base + rebase.address
            self._put(place, base + (self.word(place) if file.dyld_info else rebase.target))
        binds = [
            (bool(file.dyld_info) and bind.binding_class == MachO.DyldBindingInfo.CLASS.WEAK, bind)
            for bind in (file.dyld_info or file.dyld_chained_fixups).bindings
        ]
        for overrides, bind in sorted(binds, key=lambda pair: pair[0]):
            name = bind.symbol.name
            found = self._resolve(image, name, WEAK_LOOKUP if overrides else bind.library_ordinal)
            if found is not None:
                # LIEF leaves out the part of a chained bind's addend that the pointer holds.
                inline = 0 if file.dyld_info else self.word(base + bind.address) >> 24 & 0xFF
                self._put(base + bind.address, found + bind.addend + inline)
            elif not overrides:
                if not bind.weak_import:
                    raise Failure(f"Symbol not found: {name}")
                self._put(base + bind.address, 0)
        for segment in segments:
            protection = segment.init_protection & (1 if segment.flags & 0x10 else 7)
            self.cpu.mem_protect(base + segment.virtual_address, segment.virtual_size, protection)

    def _resolve(self, image, name, ordinal):
        searched = [other for other in self.images if not other.hidden or other is image]
        if ordinal == WEAK_LOOKUP:
            searched = [other for other in self.images if other.has_weak and not other.hidden]
            found = [other.exports[name] for other in searched if name in other.exports]
            found.sort(key=lambda export: export[1])  # the first strong one, else the first
            found += [image.exports[name]] if image.hidden and name in image.exports else []
            if found:
                return found[0][0]
            return self._system(name) if WEAK_IN_LIBCXX.match(name) else None
        if ordinal != FLAT_LOOKUP:
            searched = [image.dependencies[ordinal - 1] if ordinal else image]
        if None in searched or (ordinal == FLAT_LOOKUP and OUTSIDE.match(name)):
            return self._system(name)
        return next((other.exports[name][0] for other in searched if name in other.exports), None)

    def _system(self, name):
        if name not in self.system:
            self.system.append(name)
        return SYSTEM + 64 * self.system.index(name)

    def _run_initialisers(self, image):
        for section in image.sections(0x9, 0x16):
            content = self.cpu.mem_read(image.base + section.virtual_address, section.size)
            layout, base = ("<Q", 0) if section.type.value == 0x9 else ("<I", image.base)
            for (entry,) in struct.iter_unpack(layout, content):
                self.run(base + entry)

    def call(self, image, name, *arguments):
        return self.run(image.exports["_" + name][0], *arguments)

    def run(self, address, *arguments):
        end, top = SYSTEM + REGION - 4, STACK + REGION - 256
        for register, value in zip(self.arguments, arguments, strict=False):
            self.cpu.reg_write(register, value)
        if self.arch == "arm64":
            self.cpu.reg_write(arm64_const.UC_ARM64_REG_LR, end)
        else:
            top -= 8
            self._put(top, end)
        self.cpu.reg_write(self.sp, top)
        try:
            self.cpu.emu_start(address, end, count=MOST_INSTRUCTIONS)
        except uc.UcError as error:
            raise Failure(f"{error} at {self.cpu.reg_read(self.pc):#x}") from None
        if self.cpu.reg_read(self.pc) != end:
            raise Failure("hang")
        return self.cpu.reg_read(self.result)

    def verdicts(self, image, checks):
        """True, False or what went wrong, for each of these CHECK functions."""
        found = {}
        for name in checks:
            try:
                found[name] = bool(self.call(image, name) & 0xFF)
            except Failure as failure:
                found[name] = str(failure)
        return found

    def fail_at(self, address, message):
        def fail(*_):
            raise Failure(message)

        self.cpu.hook_add(uc.UC_HOOK_CODE, fail, None, address, address)

    def _system_call(self, cpu, address, _size, _data):
        name = self.system[(address - SYSTEM) // 64]
        result = self._libsystem(name, *map(cpu.reg_read, self.arguments))
        if result is not None:
            cpu.reg_write(self.result, result)

    def _libsystem(self, name, first, second, third):
        match name:
            case "__Znwm":
                block, self.heap_top = self.heap_top, self.heap_top + (first + 31 & ~15)
                self.allocated.add(block)
                return block
            case "__ZdlPv" | "__ZdlPvm":
                if first and first not in self.allocated:
                    raise Failure("pointer being freed was not allocated")
                self.allocated.discard(first)
            case "_memcpy" | "_memmove":
                self.cpu.mem_write(first, bytes(self.cpu.mem_read(second, third)))
                return first
            case "___cxa_guard_acquire":
                return int(not self.word(first) & 1)
            case "___cxa_guard_release":
                self._put(first, 1)
            case "__ZNSt3__15mutex4lockEv":
                if self.word(first) != PTHREAD_MUTEX_SIGNATURE:
                    raise Failure("mutex lock failed: Invalid argument")
            case "__tlv_bootstrap":  # the one thread uses each image's template as it is
                image = self.images[first // FIRST_IMAGE - 1]
                block = image.sections(0x11, 0x12)[0].virtual_address
                return image.base + block + self.word(first + 16)
            case "___cxa_atexit" | "__ZNSt3__15mutex6unlockEv" | "_crc32":
                return 0
            case "_abort":
                raise Failure("abort")
            case _:
                raise NotImplementedError(f"the emulator has no {name}")
        return None
