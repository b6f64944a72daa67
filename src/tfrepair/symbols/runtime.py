"""The names by which a copy of libstdc++ is known."""

from collections.abc import Iterable

from tfrepair.model import NO_NAMES, Component, Names
from tfrepair.symbols.components import classify
from tfrepair.symbols.names import is_cxx

AT_SOURCE = "link libstdc++ dynamically, or hide it with -Wl,--exclude-libs,libstdc++.a"
SYMPTOM = "A regular expression or a stream can crash, or raise `std::bad_cast`"
# Of the old C++ ABI. A string is freed unless it has this address, so its users need one copy.
EMPTY_STRING = "_ZNSs4_Rep20_S_empty_rep_storageE"
VERSIONS = ("GLIBCXX_", "CXXABI_")  # of imports that were linked against the shared library
_C_NAMES = ("__cxa_", "__gxx_", "__dynamic_cast", "__once_")


def runtime_names(exports: Iterable[str]) -> Names:
    """Return those that are libstdc++'s, or its templates."""
    return frozenset(
        name
        for name in exports
        if name.startswith(_C_NAMES)
        or (is_cxx(name) and classify(name, NO_NAMES) is Component.RUNTIME)
    )
