"""What the C++ ABIs fix about a definition, given its mangled name."""

import re
from functools import lru_cache

from tfrepair.support.patterns import regex

# Itanium C++ ABI, 5.1.4: vtables, VTTs, type information, its names, and guards. Then Microsoft's.
_LAID_OUT = ("_ZTV", "_ZTC", "_ZTT", "_ZTI", "_ZTS", "_ZGV", "DW.ref.", "??_7", "??_8", "??_R")
VTABLES = ("_ZTV", "_ZTC")
# Microsoft's ABI puts a variable's type in its name. One letter, or `_` and one, is a number.
_NUMBER = regex(r"@@[0-4](?:_?[C-O]|_W)[A-D]$")
_NEVER_RETURNS = regex(
    r"(?:__cxa_(?:re)?throw|__cxa_bad_\w+|__cxa_throw_bad_\w+|__cxa_call_\w+|_Unwind_Resume|abort"
    r"|_?exit|__assert_(?:fail|rtn)|__stack_chk_fail|__clang_call_terminate|_CxxThrowException"
    r"|_ZSt9terminatev|_ZSt\d+__throw_\w+)$"
)
_IDENTIFIER = regex(r"[1-9]\d{0,4}")
_STANDARD = regex(r"_Z(?:NK?)?(?:St|9__gnu_cxx|10__cxxabiv1)|(?:de)?register_tm_clones$")


def is_laid_out(name: str) -> bool:
    """Whether the ABI lays this object out. Code adds no index to its address."""
    return name.startswith(_LAID_OUT)


def is_vtable(name: str) -> bool:
    """Whether it is the table that a class's constructor stores, in either mangling."""
    return name.startswith(("_ZTV", "??_7"))


def type_of(vtable: str) -> str:
    """The `std::type_info` of a table's class. Microsoft's names are returned as they are."""
    return vtable.replace("_ZTV", "_ZTI", 1)


def is_type(name: str) -> bool:
    """Whether it is a type's `std::type_info`."""
    return name.startswith("_ZTI")


def is_functions_own(name: str) -> bool:
    """Whether it is declared within a function."""
    return name.startswith("_ZZ")


def is_number(name: str) -> bool:
    """Whether the name says that this variable is one number."""
    return name.startswith("?") and bool(_NUMBER.search(name))


def is_array(name: str) -> bool:
    """Whether the name says that this variable is an array. A pointer's code is `PE`."""
    return name.startswith("?") and bool(re.search(r"@@[0-4][PQ][AB]", name))


def is_of_class(name: str) -> bool:
    """Whether the name says that this variable is one object of a class."""
    return name.startswith("?") and bool(re.search(r"@@[0-4][UV]\w+@", name))


def never_returns(name: str) -> bool:
    return bool(_NEVER_RETURNS.match(name))


@lru_cache(maxsize=4096)
def codes(name: str) -> str:
    """An Itanium name with each identifier replaced by `#`, so that only the grammar is left."""
    parts, position = [], 0
    while found := _IDENTIFIER.search(name, position):
        before = name[position : found.start()]
        # A digit also ends the code of a constructor or destructor, and numbers a substitution.
        numbered = re.compile(r"\d+_").match(name, found.start()) and before.endswith(("S", "T"))
        if numbered or (before.endswith(("C", "D")) and name[found.end() :][:1] in "EIB"):
            parts.append(name[position : found.end()])
            position = found.end()
        else:
            parts += (before, "#")
            position = found.end() + int(found[0])
    return "".join(parts) + name[position:]


def is_structor(name: str) -> bool:
    """Whether it is a constructor or destructor, and so takes its object as its first argument.

    A compiler may drop an unused `this` from a clone, or from a function of one file.
    """
    if name.startswith("?"):
        return name.startswith(("??0", "??1"))
    whole = name.startswith("_ZN") and "." not in name and "_GLOBAL__N" not in name
    return whole and bool(re.search(r"[#E][CD][012][EIB]", codes(name)))


def is_destructor(name: str) -> bool:
    return name.startswith("??1") or bool(re.search(r"D[012]Ev(?:$|\.)", name))


def takes_object(name: str) -> bool:
    """Whether its first argument is surely an object: `this`, or the place for its result."""
    return is_structor(name) or (name.startswith("_ZNK") and "." not in name)


def is_precompiled(name: str) -> bool:
    """Whether it came with the compiler and is no template, and so names nothing of a user's."""
    return bool(_STANDARD.match(name)) and "I" not in codes(name)
