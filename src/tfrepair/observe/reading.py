"""Where the loader of this process bound some libraries' symbols. For Linux.

This runs in the probed Python, which has only the standard library. It takes the slots of
`formats/elf/slots.py`, reads each from memory, and finds the loaded file that holds the value.
"""

from __future__ import annotations

import ctypes
import os
import platform
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint16, c_uint32, c_uint64, c_void_p
from functools import cached_property
from typing import Any, NamedTuple

NOWHERE = ""  # the provider of a weak import that was left null
_PT_LOAD, _PT_TLS = 1, 7
_ADDRESSES = 1 << 64


class _Segment(ctypes.Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("type", "flags")),
        *((name, c_uint64) for name in ("offset", "vaddr", "paddr", "filesz", "memsz", "align")),
    )


class _Info(ctypes.Structure):
    """`struct dl_phdr_info` of <link.h>."""

    _fields_ = (
        *(("base", c_uint64), ("name", c_char_p)),
        *(("segments", POINTER(_Segment)), ("count", c_uint16)),
        *(("adds", c_uint64), ("subs", c_uint64), ("module", c_size_t)),
    )


class _Loaded(NamedTuple):
    name: bytes  # as the loader knows it; empty for the program
    path: str  # with links resolved
    base: int
    spans: list[tuple[int, int]]
    module: int  # the number of its block of thread-local variables, or 0
    block_size: int


def read_bindings(libraries: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, list[str]]]:
    """Return, for each of these files that is loaded, its symbols by the real path of the provider.

    A slot that shows no provider is left out: a lazy call that was never made, or a pointer that
    the program has changed.
    """
    process = _Process()
    by_path = {loaded.path: loaded for loaded in process.loaded}
    found: dict[str, dict[str, list[str]]] = {}
    for file, slots in libraries.items():
        if library := by_path.get(os.path.realpath(file)):
            names = found[file] = {}
            for name, kind, place, addend, initial, definition, _ in slots:
                slot = (name, kind, library.base + place, addend, initial, definition)
                if (provider := process.provider(library, *slot)) is not None:
                    names.setdefault(provider, []).append(name)
    return found


def _word(address: int) -> int:
    return c_uint64.from_address(address).value


class _Process:
    def __init__(self) -> None:
        # PyDLL keeps the interpreter's lock, which another thread could hold as it awaits ours.
        self._libc = ctypes.PyDLL(None)
        self.loaded: list[_Loaded] = []
        visit = ctypes.CFUNCTYPE(c_int, POINTER(_Info), c_size_t, c_void_p)(self._visit)
        self._libc.dl_iterate_phdr(visit, None)
        self._spans = sorted((*span, loaded) for loaded in self.loaded for span in loaded.spans)
        self._modules = {loaded.module: loaded.path for loaded in self.loaded if loaded.module}

    def _visit(self, pointer: Any, _size: int, _data: object) -> int:
        info = pointer.contents
        segments, name = info.segments[: info.count], info.name or b""
        loads = [(info.base + s.vaddr, s.memsz) for s in segments if s.type == _PT_LOAD]
        spans = [(start, start + size) for start, size in loads]
        block = sum(s.memsz for s in segments if s.type == _PT_TLS)
        path = os.path.realpath(os.fsdecode(name) or "/proc/self/exe")
        self.loaded.append(_Loaded(name, path, info.base, spans, info.module, block))
        return 0

    def _call(self, function: str, *arguments: object) -> int:
        """Call a function of the C library that returns a pointer."""
        found = self._libc[function]
        found.restype = c_void_p
        return int(found(*arguments) or 0)

    def _holder(self, address: int) -> _Loaded | None:
        """An empty object, or a label such as `_end`, may lie just past a segment."""
        index = bisect_right(self._spans, (address, _ADDRESSES)) - 1
        return self._spans[index][2] if index >= 0 and address <= self._spans[index][1] else None

    def provider(
        self,
        library: _Loaded,
        name: str,
        kind: str,
        place: int,
        addend: int,
        initial: int,
        definition: int | None,
    ) -> str | None:
        """Return the path of the file that a slot leads to, or None if it does not show one.

        For an indirect function that is the file with the code which its resolver chose.
        """
        value = _word(place)
        if kind == "module":
            return self._modules.get(value)
        if kind == "offset":
            return self._static_holder(value - addend)
        if kind == "descriptor":
            argument = _word(place + 8)
            return self._static_holder(argument - addend) or self._dynamic_holder(argument)
        # Until its first call, a lazy slot holds the file's word, moved with the library.
        if kind == "call" and value == library.base + initial:
            return None
        address = (value - addend) % _ADDRESSES
        if not address:
            return None if kind == "variable" else NOWHERE
        holder = self._holder(address)
        is_own = definition is not None and address == library.base + definition
        if holder and (kind != "variable" or is_own or self._exported(holder, name) == address):
            return holder.path
        return None

    def _exported(self, loaded: _Loaded, name: str) -> int:
        handle = self._call("dlopen", loaded.name or None, os.RTLD_LAZY | os.RTLD_NOLOAD)
        return handle and self._call("dlsym", c_void_p(handle), name.encode("latin-1"))

    def _static_holder(self, offset: int) -> str | None:
        """The file whose thread-local block is at this offset from the thread pointer."""
        if platform.machine() != "x86_64":  # only there is pthread_self() that pointer
            return None
        address = (self._call("pthread_self") + offset) % _ADDRESSES
        return next((path for start, end, path in self._blocks if start <= address < end), None)

    @cached_property
    def _blocks(self) -> list[tuple[int, int, str]]:
        blocks = []
        for loaded in self.loaded:
            if loaded.module:
                start = self._call("__tls_get_addr", (c_size_t * 2)(loaded.module, 0))
                blocks.append((start, start + loaded.block_size, loaded.path))
        return blocks

    def _dynamic_holder(self, argument: int) -> str | None:
        """The descriptor of a block that is not static points to the module's number.

        Any other descriptor's argument may be no address at all, so the kernel reads it.
        """
        try:
            with open("/proc/self/mem", "rb", buffering=0) as memory:  # noqa: PTH123
                memory.seek(argument)
                return self._modules.get(int.from_bytes(memory.read(8), "little"))
        except (OSError, OverflowError):
            return None
