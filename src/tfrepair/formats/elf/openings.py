"""The libraries that native code opens with RTLD_GLOBAL."""

import re
from collections.abc import Callable

from tfrepair.formats.elf.contents import Contents
from tfrepair.formats.elf.linkage import LibraryFile
from tfrepair.isa.listing import instructions
from tfrepair.support.patterns import regex

# Code that preloads is a small shim. Searching all code would take longer than the rest together.
_LARGEST = 2 << 20
# mov $flags, %esi, with RTLD_GLOBAL, RTLD_LAZY or RTLD_NOW, and perhaps NOLOAD or NODELETE.
_FLAGS = regex(rb"\xbe[\x01\x02\x05\x06][\x01\x11]\0\0")
_LOAD_ADDRESS = regex(rb"\x48\x8d[\x05\x3d](....)", re.DOTALL)  # lea to %rax or %rdi
_FILE_NAME = regex(rb"[\w+.-]+\.so(?:\.\d+)*(?=\0)")
_NEAR = 48  # bytes between setting an argument and the call
_FEW = 3


def global_openings(file: LibraryFile, contents: Callable[[], Contents]) -> set[str]:
    """Return the names that an x86_64 library may pass to dlopen with that flag.

    A path that is put together at run time is known if the library names only a few files.
    """
    if file.arch != "x86_64" or file.size > _LARGEST:
        return set()
    library, found = contents(), set()
    for start, end in library.spans(".text"):
        for flags in _FLAGS.finditer(library.data, start, end):
            address = library.address_of(flags.start())
            code = instructions("x86_64", library.elf.read(address, _NEAR), address)
            call = next((i for i in code if i.mnemonic in ("call", "jmp")), None)
            if call and library.called_by(call) == ["dlopen"]:
                found |= _argument(library, address - _NEAR, call.address) or _all_names(library)
    return found


def _argument(library: Contents, start: int, end: int) -> set[str]:
    loads = _LOAD_ADDRESS.finditer(library.elf.read(start, end - start))
    targets = (start + m.end() + int.from_bytes(m[1], "little", signed=True) for m in loads)
    return {text for text in map(library.text, targets) if text and ".so" in text}


def _all_names(library: Contents) -> set[str]:
    spans = library.spans(".rodata")
    names = {name.decode() for a, b in spans for name in _FILE_NAME.findall(library.data, a, b)}
    return names if len(names) <= _FEW else set()
