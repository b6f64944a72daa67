"""Whether two symbols are one declaration, compiled for different C++ standard library ABIs."""

from typing import NamedTuple

from tfrepair.support.patterns import regex
from tfrepair.symbols.names import demangle

# libstdc++'s dual ABI moves string and list into __cxx11, and tags what only returns one.
_NEW = regex(r"__cxx11|B5cxx11|\[abi:cxx11\]")
_LIBCXX = regex(r"St3__1|std::__1::")
_MARKS = regex(r"__cxx11::|__1::|\[abi:\w+\]|\s")
_STRING = "std::basic_string<char,std::char_traits<char>,std::allocator<char>>"


class Mismatch(NamedTuple):
    needed: str
    offered: str
    flag: str  # that compiles for the offered one


def abi_mismatch(needed: str, offered: str) -> Mismatch | None:
    """Either name may be mangled or not."""
    texts = (_MARKS.sub("", demangle(name)) for name in (needed, offered))
    plain = {text.replace(_STRING, "std::string") for text in texts}
    (ours, _), (theirs, flag) = map(_abi, (needed, offered))
    return Mismatch(ours, theirs, flag) if len(plain) == 1 and ours != theirs else None


def _abi(name: str) -> tuple[str, str]:
    if _LIBCXX.search(name):
        return "libc++", "-stdlib=libc++"
    setting = f"_GLIBCXX_USE_CXX11_ABI={int(bool(_NEW.search(name)))}"
    return f"libstdc++ ({setting})", f"-D{setting}"
