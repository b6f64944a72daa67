"""Reading mangled C++ names: the Itanium ABI's here, and Microsoft's through `msvc`."""

import re
import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache

from tfrepair.support.patterns import regex
from tfrepair.symbols import msvc

# What the Itanium C++ ABI may put before an entity's outermost name: a special-name prefix
# (vtable, type information, guard, thunk), `Z` for a function's locals, and qualifiers.
_PREFIX = regex(r"_Z(?:T[VISTHWC]|G[VR]|GT[tn]|Tc?(?:hn?\d+_|vn?\d+_n?\d+_)+)?Z*L?(N[rVK]*[RO]?)?")
# The guard, thread-local set-up or bound temporary of a variable outside any namespace.
_OF_GLOBAL = regex(r"_Z(?:G[VR]|T[HW])([1-9]\d{0,4})")
_LENGTH = regex(r"L?([1-9]\d{0,4})")
_END_OF_FUNCTION = regex(r"E(?=\d)")
_ABSEIL = regex(r"lts_(?<=[\d@?]lts_)(?:\d{8}|\d{4}_\d\d_\d\d)")
_MSVC_NOISE = regex(
    r"\b(?:(?:public|protected|private):|virtual|static|class|struct|enum|__cdecl) "
)
_STRING = regex(
    r"std::(?:__cxx11::)?basic_string<char, std::char_traits<char>, std::allocator<char>>"
)
_INTERNAL = regex(r"_GLOBAL__|\$_\d|[^W]\.[a-z]|^__cxx_|__static_init|^__tcf_|^__tls_|^_ZStL")
_NESTED = regex(r"_Z(?:GV|T[VIS])?Z*(?:NK?)?")
_ABI_TAG = regex(r"\[abi:\w+\]")
_STRUCTOR = regex(r"[a-zE][CD][012]E")
_PART = regex(r"\d{1,5}")
ISOLATED = regex(r"\.tfr[0-9a-f]+$")  # what renaming adds: see `Case.private`
_DEEPEST = 6  # scopes; enough for a nested message in a nested package, and a bound on the work


@lru_cache(maxsize=1 << 15)  # sibling libraries repeat most of their names
def scope(name: str) -> tuple[str, ...]:
    """The leading plain names: `("tensorflow", "OpDef", "Clear")`. Empty for a C name."""
    prefix = _PREFIX.match(name)
    if not prefix:
        return (msvc.scope(name)[:_DEEPEST] or ("std",)) if name.startswith("?") else ()
    position = prefix.end()
    parts: list[str] = []
    while len(parts) < _DEEPEST and (length := _LENGTH.match(name, position)):
        position = length.end() + int(length[1])
        if position > len(name):  # cut short, as at a dot that is part of it
            break
        parts.append(sys.intern(name[length.end() : position]))
        if not prefix[1]:
            break
    # What starts with no plain name is in `std`, or is a global operator or a built-in type.
    return tuple(parts) or ("std",)


def variable_of(name: str) -> str:
    """Return the unmangled variable that the compiler made this symbol for, or else the name."""
    if match := _OF_GLOBAL.match(name):
        end = match.end() + int(match[1])
        if not name.startswith(("B", "I"), end):  # with an ABI tag or arguments it is mangled too
            return name[match.end() : end]
    return name


def is_cxx(name: str) -> bool:
    """Return whether the name is mangled, by either ABI."""
    return name.startswith(("_Z", "?"))


def enclosing_functions(name: str) -> Iterator[str]:
    """Yield names, one of which is the function that a local static or a clone is part of."""
    if name.startswith("?"):
        yield from msvc.enclosing_functions(name)
        return
    base, dot, _ = name.partition(".")
    if dot:
        yield base
    local = base.replace("_ZGVZ", "_ZZ", 1)
    if local.startswith("_ZZ"):
        for end in _END_OF_FUNCTION.finditer(local):
            yield "_Z" + local[3 : end.start()]


def is_from_header(name: str) -> bool:
    """Whether it is a template's, a function's own or the compiler's: many files may define it."""
    if name.startswith("?"):
        return msvc.is_from_header(name)
    return name.startswith(("_ZZ", "_ZGV", "_ZT")) or _after_scope(name).startswith(("I", "S"))


@lru_cache(maxsize=1 << 14)
def has_internal_linkage(name: str) -> bool:
    """Whether an Itanium name says so: an `L` before its last part, or a compiler's own name."""
    return bool(_INTERNAL.search(name)) or _after_scope(name).startswith("L")


def _after_scope(name: str) -> str:
    """What follows the leading plain names, or an `L` that stands before one of them."""
    position = prefix.end() if (prefix := _NESTED.match(name)) else len(name)
    while length := _PART.match(name, position):
        position = length.end() + int(length[0])
    return name[position:]


def abseil_releases(names: Iterable[str]) -> list[str]:
    """Return the abseil releases in these names, such as `lts_20230125`, sorted."""
    return sorted(set(_ABSEIL.findall("\n".join(names))))


def cxx_abi(names: Iterable[str]) -> str | None:
    """Which `std::string` these names were compiled with, if they show it."""
    text = "\n".join(names)
    if "St3__1" in text:
        return "libc++"
    if "St7__cxx11" in text:
        return "libstdc++ (_GLIBCXX_USE_CXX11_ABI=1)"
    if re.search(r"(?:_ZNK?|[RP]K?)Ss", text):
        return "libstdc++ (_GLIBCXX_USE_CXX11_ABI=0)"
    return None


def demangle(name: str) -> str:
    """The name as a programmer writes it, or as it is if it is not mangled."""
    import pydemumble

    # The demangler is native and recursive, so it is not given names of unreasonable depth.
    # 4096 is the length from which Microsoft's compiler gives up on a name too.
    if not name.isascii() or len(name) > 4096:
        return name.encode("latin-1", "replace").decode(errors="replace")
    text: str = pydemumble.demangle(name) or name
    if name.startswith("?"):
        text = _MSVC_NOISE.sub("", text)
    return _STRING.sub("std::string", text)


def examples(names: Iterable[str], count: int = 3) -> str:
    """A few of these names for a message, shortest first."""
    ordered = sorted(names, key=lambda name: (len(name), name))
    shown = list(dict.fromkeys(demangle(name) for name in ordered[:count]))
    more = f" and {len(ordered) - count:,} more" if len(ordered) > count else ""
    return ", ".join(shown) + more


def class_of(name: str) -> str:
    """Return the class or namespace of a C++ function, as written; nothing for other names."""
    if not name.startswith("_ZN"):
        return ""
    return _ABI_TAG.sub("", demangle(name)).partition("(")[0].rpartition("::")[0]


def is_method(name: str) -> bool:
    """Return whether the name shows a constructor, a destructor or a const member of a class."""
    return name.startswith("_ZNK") or bool(_STRUCTOR.search(name))
