"""Names and layouts from the ELF gABI, the GNU extensions, and the two processor supplements."""

from typing import NamedTuple

import numpy as np

IDENT = b"\x7fELF\2\1\1"  # ELFCLASS64, ELFDATA2LSB, EV_CURRENT
EI_OSABI, ELFOSABI_GNU = 7, 3
ET_EXEC, ET_DYN = 2, 3
MACHINES = {62: "x86_64", 183: "aarch64"}

PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_NOTE, PT_PHDR, PT_TLS = 1, 2, 3, 4, 6, 7
PT_GNU_EH_FRAME, PT_GNU_RELRO, PT_GNU_PROPERTY = 0x6474E550, 0x6474E552, 0x6474E553
PF_X, PF_W, PF_R = 1, 2, 4

SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_HASH = 1, 2, 3, 4, 5
SHT_DYNAMIC, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 6, 7, 8, 11
SHT_SYMTAB_SHNDX = 18
SHT_GNU_HASH, SHT_GNU_verdef = 0x6FFFFFF6, 0x6FFFFFFD
SHT_GNU_verneed, SHT_GNU_versym = 0x6FFFFFFE, 0x6FFFFFFF
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_TLS = 1, 2, 4, 0x400
SHN_UNDEF, SHN_LORESERVE, SHN_XINDEX = 0, 0xFF00, 0xFFFF
NT_GNU_BUILD_ID = 3

STB_LOCAL, STB_GLOBAL, STB_WEAK, STB_GNU_UNIQUE = 0, 1, 2, 10
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_SECTION, STT_FILE, STT_TLS = 0, 1, 2, 3, 4, 6
STT_GNU_IFUNC = 10
STV_DEFAULT, STV_HIDDEN, STV_PROTECTED = 0, 2, 3
VER_NDX_GLOBAL = 1

DT_NULL, DT_NEEDED, DT_PLTRELSZ, DT_HASH, DT_STRTAB, DT_SYMTAB = 0, 1, 2, 4, 5, 6
DT_RELA, DT_RELASZ, DT_STRSZ, DT_SYMENT, DT_INIT, DT_FINI = 7, 8, 10, 11, 12, 13
DT_SONAME, DT_RPATH, DT_SYMBOLIC, DT_JMPREL = 14, 15, 16, 23
DT_INIT_ARRAY, DT_FINI_ARRAY, DT_INIT_ARRAYSZ, DT_FINI_ARRAYSZ = 25, 26, 27, 28
DT_RUNPATH, DT_FLAGS, DT_RELRSZ, DT_RELR = 29, 30, 35, 36
DT_GNU_HASH, DT_VERSYM, DT_RELACOUNT, DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFF9, 0x6FFFFFFB
DT_VERDEF, DT_VERDEFNUM, DT_VERNEED, DT_VERNEEDNUM = 0x6FFFFFFC, 0x6FFFFFFD, 0x6FFFFFFE, 0x6FFFFFFF
DT_CONFIG, DT_DEPAUDIT, DT_AUDIT = 0x6FFFFEFA, 0x6FFFFEFB, 0x6FFFFEFC
DT_AUXILIARY, DT_FILTER = 0x7FFFFFFD, 0x7FFFFFFF
DT_PLTGOT, DT_TEXTREL = 3, 22
DF_SYMBOLIC, DF_TEXTREL, DF_1_NODELETE, DF_1_PIE = 0x2, 0x4, 0x8, 0x08000000
DF_STATIC_TLS = 0x10


class RelocationTypes(NamedTuple):
    ABS64: int
    RELATIVE: int
    IRELATIVE: int
    DTPMOD: int
    DTPOFF: int
    TPOFF: int
    TLSDESC: int


RELOCATIONS = {
    "x86_64": RelocationTypes(1, 8, 37, 16, 17, 18, 36),
    "aarch64": RelocationTypes(257, 1027, 1032, 1028, 1029, 1030, 1031),
}


def _layout(fields: str) -> np.dtype[np.void]:
    pairs = (field.split(":") for field in fields.split())
    return np.dtype([(name, "<" + kind) for name, kind in pairs])


Ehdr = _layout(
    "ident:V16 type:u2 machine:u2 version:u4 entry:u8 phoff:u8 shoff:u8 flags:u4"
    " ehsize:u2 phentsize:u2 phnum:u2 shentsize:u2 shnum:u2 shstrndx:u2"
)
Phdr = _layout("type:u4 flags:u4 offset:u8 vaddr:u8 paddr:u8 filesz:u8 memsz:u8 align:u8")
Shdr = _layout(
    "name:u4 type:u4 flags:u8 addr:u8 offset:u8 size:u8 link:u4 info:u4 addralign:u8 entsize:u8"
)
Sym = _layout("name:u4 info:u1 other:u1 shndx:u2 value:u8 size:u8")
Rela = _layout("offset:u8 type:u4 sym:u4 addend:i8")
Dyn = _layout("tag:i8 value:u8")
Half, Word, Xword = np.dtype("<u2"), np.dtype("<u4"), np.dtype("<u8")

# A repair's marks are weak undefined symbols: they survive strip and patchelf, and cost nothing.
MARK_PREFIX = "__tfrepair_"
