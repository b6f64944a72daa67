"""What readers other than tfrepair's make of a PE file."""

import re

import lief

from tests.support.cache import run


def imports_of(file):
    """The names asked of each library, according to LLVM."""
    found = {}
    for block in run("llvm-readobj-16", "--coff-imports", file).split("Name: ")[1:]:
        library = block.split()[0].lower()
        found.setdefault(library, set()).update(re.findall(r"Symbol: (\S*) \(", block))
    return found


def assert_well_formed(file):
    """LIEF reads imports on to the next null slot, so it misreads a table that was split."""
    run("llvm-objdump-16", "--all-headers", "--unwind-info", file)
    binary = lief.PE.parse(str(file))
    fine, complaint = lief.PE.check_layout(binary)
    assert fine, complaint
