"""Demangled C++ names, as GNU's and LLVM's demanglers print them, in a form that compares."""

from __future__ import annotations

from typing import NamedTuple

from tfrepair.support.patterns import regex

ANONYMOUS = "_GLOBAL__N_1"
# What is printed before a name, and how the Itanium ABI mangles it. A thunk's offset is lost.
_SPECIAL = {
    "vtable for ": "TV",
    "VTT for ": "TT",
    "construction vtable for ": "TC",
    "typeinfo for ": "TI",
    "typeinfo name for ": "TS",
    "guard variable for ": "GV",
    "reference temporary for ": "GR",
    "TLS init function for ": "TH",
    "thread-local initialization routine for ": "TH",
    "TLS wrapper function for ": "TW",
    "thread-local wrapper routine for ": "TW",
    "non-virtual thunk to ": "Th0_",
    "virtual thunk to ": "Tv0_0_",
    "covariant return thunk to ": "Tch0_h0_",
    "transaction clone for ": "GTt",
}
_SPECIAL_PREFIX = regex("|".join(_SPECIAL))
_UNMANGLED = regex(r"[\w.$\x80-\xff-]*\Z")
_CLONE = regex(r"(?: \[clone (\.[\w.$]+)\]| \((\.[\w.$]+)\))$")
_OPERATOR = regex(
    r"\boperator(\(\)|\[\]|<=>|->\*?|<<=?(?=[ (<\[])|>>=?|\+\+|--|&&|\|\||[-+*/%^&|!=<>]=?|[~,]"
    r'|"" ?\w+| (?:new|delete)\b(?:\[\])?) ?'
)
_TRAITS = r"<char, std::char_traits<char>(?:, std::allocator<char>)? ?>"
_SPELLINGS = tuple(
    (regex(pattern), spelling)
    for pattern, spelling in (
        (r"\(anonymous namespace\)", ANONYMOUS),
        (r"(?<=reference temporary )#\d+ ", ""),
        (r"decltype\(nullptr\)", "std::nullptr_t"),
        (rf"std::basic_(string|[io]stream|iostream){_TRAITS}", r"std::\1"),
    )
)
# GNU counts these from 1. LLVM leaves the first without a number, and counts the rest from 0.
_GNU_UNNAMED = regex(r"\{(lambda|unnamed)(?: type)?([^{}]*)#(\d{1,9})\}")
_LLVM_UNNAMED = regex(r"'(lambda|unnamed)(\d{0,9})'")
_BRACKET = regex(r"->|[<>()\[\]]")
_CLOSERS = {"<": ">", "(": ")", "[": "]"}
_CONVERSION = regex(r"\boperator [^(]*")
_PART = regex(
    r"(?P<name>~?[\w$#\x80-\xff]+)(?:\[\0*\])*(?P<template><\0*>)?"
    r"(?P<call>\(\0*\)(?P<const> const)?(?: volatile)?(?: &&?)?)?(?:::|\Z)"
)
_RETURN_TYPE = regex(r".* (?!const\b|volatile\b|&)")
_WORD = regex(r"(?<![\w#])[A-Za-z_]\w+")
# Words that one demangler prints in an expression or a lambda's signature, and the other does not.
_VOCABULARY = frozenset(("auto", "parm", "const", "volatile", "decltype", "sizeof", "typename"))
_INTRICATE = regex(r"[()#&]")


class Part(NamedTuple):
    """A namespace, a class, a function or a variable, within the parts before it."""

    name: str  # an operator starts with `operator#`, and a lambda with `lambda#`
    template: bool
    call: bool  # it has parameters
    const: bool
    end: int  # in `Readable.text`, before any `::`


class Readable(NamedTuple):
    special: str  # as mangled: `TV` for a vtable, `GV` for a guard; else empty
    returns: str  # only templates have it printed
    text: str  # the rest
    parts: tuple[Part, ...]  # empty if it is no qualified name, as the type `int (*)()` is not

    @property
    def key(self) -> str:
        """Text that is equal for two demanglers' renderings of one name, as a rule."""
        # GNU leaves out the return type of the function that something is local to.
        returns = "" if self.enclosing() else self.returns
        return f"{self.special}:{returns}:{self.text}".replace(" ", "")

    @property
    def structor(self) -> str | None:
        """`C` for a constructor and `D` for a destructor, whose variants are printed alike."""
        if len(self.parts) < 2 or not self.parts[-1].call:
            return None
        name = self.parts[-1].name
        return "D" if name[0] == "~" else "C" if name == self.parts[-2].name else None

    @property
    def outline(self) -> tuple[str, ...]:
        """What is left without arguments and parameters, on which all demanglers agree."""
        return (self.special, *(part.name for part in self.parts))

    def enclosing(self) -> Readable | None:
        """Return the outermost function that it is local to, without its return type."""
        for count, part in enumerate(self.parts[:-1], 1):
            if part.call and not part.name.startswith("lambda#"):
                return Readable("", "", self.text[: part.end], self.parts[:count])
        return None

    def may_be(self, other: Readable) -> bool:
        """Whether a name of the same outline, as LLVM prints it, could be this one respelled."""
        if not (_INTRICATE.search(self.text) and _INTRICATE.search(other.text)):
            return self.key == other.key
        return set(_WORD.findall(self.text)) - _VOCABULARY <= set(_WORD.findall(other.text))


def is_demangled(name: str) -> bool:
    return not _UNMANGLED.match(name)


def split_clone(name: str) -> tuple[str, str]:
    """Return a demangled name, and apart from it what a compiler appended, such as `.cold`."""
    suffix = ""
    while name.endswith(("]", ")")) and (clone := _CLONE.search(name)):
        name, suffix = name[: clone.start()], (clone[1] or clone[2]) + suffix
    return name, suffix


def parse(name: str) -> Readable:
    """Take apart a demangled name that has no clone suffix. Any text gives a result."""
    for pattern, spelling in _SPELLINGS:
        name = pattern.sub(spelling, name)
    special = ""
    if prefix := _SPECIAL_PREFIX.match(name):
        special, name = _SPECIAL[prefix[0]], name[prefix.end() :]
    name = _OPERATOR.sub(lambda m: "operator#" + "".join(m[1].split()).encode().hex(), name)
    name = _LLVM_UNNAMED.sub(lambda m: f"{m[1]}#{int(m[2] or -1) + 2}", name)
    changed = 1
    while changed:
        name, changed = _GNU_UNNAMED.subn(r"\1#\3\2", name)
    if special == "TC":  # "Base-in-Derived", which is mangled with the derived class first
        name = "::".join(reversed(name.split("-in-", 1)))
    flat = _CONVERSION.sub(lambda m: "operator#".ljust(len(m[0]), "0"), _blanked(name))
    returns = _RETURN_TYPE.match(flat) if "(" in flat else None
    start = returns.end() if returns and _parts(flat[returns.end() :]) else 0
    return Readable(special, name[:start], name[start:], _parts(flat[start:]))


def _blanked(name: str) -> str:
    """Return the name with a zero for each character that is inside brackets."""
    kept, position = [], 0
    closers: list[str] = []
    for bracket in _BRACKET.finditer(name):
        sign = bracket[0]
        if closers and sign == closers[-1]:
            closers.pop()
            if not closers:
                kept.append("\0" * (bracket.start() - position))
                position = bracket.start()
        # Inside parentheses, `<` may be a comparison.
        elif sign in _CLOSERS and (sign != "<" or not closers or closers[-1] == ">"):
            if not closers:
                kept.append(name[position : bracket.end()])
                position = bracket.end()
            closers.append(_CLOSERS[sign])
    return "".join(kept) + name[position:]


def _parts(flat: str) -> tuple[Part, ...]:
    parts, position = [], 0
    while position < len(flat):
        if not (part := _PART.match(flat, position)):
            return ()
        position = part.end()
        flags = (bool(part[group]) for group in ("template", "call", "const"))
        template, call, const = flags
        end = position - 2 * part[0].endswith("::")
        parts.append(Part(part["name"], template, call, const, end))
    return tuple(parts)
