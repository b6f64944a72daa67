"""Reading names mangled for Microsoft's C++ ABI.

A name lists its scopes innermost first, so the outermost is known only once the template
arguments before it have been stepped over. That takes most of the grammar, but builds no types.
"""

import re
from collections.abc import Iterator

from tfrepair.support.patterns import regex

_LONGEST = 4096  # compilers replace a longer name with its hash
_DEEPEST = 48  # nested types; keeps a damaged name well inside Python's limit of 1,000 frames
_NUMBER = regex(r"\??(?:\d|[A-P]*@)")
_LOCAL_SCOPE = regex(r"\?(?:\d|[A-P]*@)\?(?=\?)")
_OPERATOR = regex(r"\?(?:__[A-Z]|_R[1-4]|_?[0-9A-Z])")
_PLAIN_TYPE = regex(r"[C-KM-OX\d]|_[A-Z]|\$\$T")
_POINTER = regex(r"(?:[ABPQRS]|\$\$[QR])")
_QUALIFIERS = regex(r"[EFI]*[GH]?[A-D]")
_MEMBER_QUALIFIERS = regex(r"[EFI]*[Q-T]")
_TAG = regex(r"[TUV]|W\d")
_EMPTY_PACK = regex(r"\$\$\$?V|\$\$Z|\$S")
_STATIC_FUNCTION = regex(r"[CDKLSTYZ]")
_MEMBER_FUNCTION = regex(r"[ABEFIJMNQRUV]")
_LETTER = regex(r"[A-Z]")
_FUNCTION_END = regex(r"Z|_E")
_WITHOUT_TEMPLATES = regex(r"\?((?:[A-Za-z_]\w*@)+)@")

Scope = tuple[str, ...]


class _Unreadable(Exception):
    pass


class _Reader:
    def __init__(self, text: str) -> None:
        self.text, self.at, self.depth = text, 0, 0
        self.seen: list[str] = []  # a digit stands for one of the first ten names
        self.function: str | None = None  # the outermost one that the name is local to

    def eat(self, prefix: str) -> bool:
        found = self.text.startswith(prefix, self.at)
        self.at += len(prefix) if found else 0
        return found

    def match(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at)
        self.at = found.end() if found else self.at
        return found[0] if found else ""

    def need(self, pattern: re.Pattern[str]) -> str:
        if found := self.match(pattern):
            return found
        raise _Unreadable

    def descend(self) -> None:
        self.depth += 1
        if self.depth > _DEEPEST:
            raise _Unreadable

    def word(self) -> str:
        end = self.text.find("@", self.at)
        if end <= self.at:
            raise _Unreadable
        word, self.at = self.text[self.at : end], end + 1
        if word not in self.seen:
            self.seen.append(word)
        return word

    def symbol(self) -> Scope:
        """Step from a symbol's `?` to the end of its name, and return its scope."""
        self.descend()
        self.at += 1
        if self.eat("?$"):
            first = self.template().partition("@")[0]
            parts = (*self.scopes(), *([] if first.startswith("?") else [first]))
        elif self.eat("?_R0"):
            self.eat("?A")
            parts = self.type()
        elif operator := self.match(_OPERATOR):
            for _ in range(4 if operator == "?_R1" else 0):
                self.need(_NUMBER)
            # An initialiser is named after its variable, which may be a whole symbol.
            whole = operator in ("?__E", "?__F") and self.text.startswith("?", self.at)
            parts = (
                self.symbol() if whole and self.text[self.at + 1 :][:1] != "$" else self.scopes()
            )
        else:
            parts = self.scopes()
        self.depth -= 1
        return parts

    def scopes(self) -> Scope:
        parts: list[str] = []
        while not self.eat("@"):
            if self.match(_LOCAL_SCOPE):
                start = self.at
                parts += reversed(self.symbol())
                self.encoding()
                self.function = self.text[start : self.at]
            elif self.eat("?$"):
                instance = self.template()
                if instance not in self.seen:
                    self.seen.append(instance)
                parts.append(instance.partition("@")[0])
            elif (digit := self.text[self.at : self.at + 1]) and digit in "0123456789":
                self.at += 1
                parts.append("".join(self.seen[int(digit) :][:1]).partition("@")[0])
            else:
                word = self.word()
                parts.append("_GLOBAL__N_1" if word.startswith("?A") else word)
        return tuple(reversed(parts))

    def template(self) -> str:
        """Step over a template's name and arguments, and return their text."""
        start, outer, function = self.at, self.seen, self.function
        self.seen = []
        if not self.match(_OPERATOR):
            self.word()
        while not self.eat("@"):
            self.argument()
        self.seen, self.function = outer, function
        return self.text[start : self.at]

    def argument(self) -> None:
        if self.match(_EMPTY_PACK):
            return
        if self.eat("$M"):
            self.type()
        else:
            self.eat("$$B")
            if self.text.startswith("$$", self.at) or not self.eat("$"):
                self.type()
                return
        kind = self.text[self.at : self.at + 1]
        self.at += 1
        if kind in ("1", "E", "H", "I", "J") and self.text.startswith("?", self.at):
            self.symbol()
            self.encoding()
        for _ in range({"0": 1, "F": 2, "G": 3, "H": 1, "I": 2, "J": 3}.get(kind, 0)):
            self.need(_NUMBER)

    def type(self) -> Scope:
        """Step over a type, and return its name if it is a class."""
        self.descend()
        name: Scope = ()
        if self.match(_TAG) or self.eat("$$Y"):
            name = self.scopes()
        elif self.eat("?<"):  # a deduced return type
            self.at -= 1
            self.scopes()
        elif self.eat("$$C") or self.eat("?"):
            if self.match(_QUALIFIERS):
                self.type()
            else:
                self.scopes()
        elif self.eat("$$A6"):
            self.signature()
        elif self.eat("$$A8@@"):
            self.need(_QUALIFIERS)
            self.signature()
        elif self.match(_POINTER):
            self.pointee()
        elif self.eat("Y"):
            for _ in range(int(self.need(re.compile(r"\d"))) + 1):
                self.need(_NUMBER)
            self.type()
        else:
            self.need(_PLAIN_TYPE)
        self.depth -= 1
        return name

    def pointee(self) -> None:
        if self.eat("6"):
            self.signature()
        elif self.eat("8"):
            self.scopes()
            self.need(_QUALIFIERS)
            self.signature()
        else:
            if not self.match(_QUALIFIERS):
                self.need(_MEMBER_QUALIFIERS)
                self.scopes()
            self.type()

    def signature(self) -> None:
        self.need(_LETTER)  # the calling convention
        if not self.eat("@"):
            self.type()
        if not self.eat("X"):
            while not (self.eat("@") or self.eat("Z")):
                self.type()
        self.need(_FUNCTION_END)

    def encoding(self) -> None:
        """Step over what follows the name of a function or a variable."""
        if self.eat("9"):  # extern "C"
            return
        if self.match(_STATIC_FUNCTION):
            self.signature()
        elif self.match(_MEMBER_FUNCTION):
            self.need(_QUALIFIERS)
            self.signature()
        else:
            self.need(re.compile(r"[0-4]"))
            self.type()
            self.need(_QUALIFIERS)


def _read(name: str) -> tuple[Scope, str | None]:
    if len(name) > _LONGEST or name.startswith(("??_C", "??@")):  # a string literal; a hash
        return (), None
    reader = _Reader(name)
    try:
        return reader.symbol(), reader.function
    except _Unreadable:
        return (), None


def scope(name: str) -> Scope:
    """The plain names, outermost first. Empty for a global operator, and for what is unreadable."""
    if plain := _WITHOUT_TEMPLATES.match(name):
        return tuple(reversed(plain[1].split("@")[:-1]))
    return _read(name)[0]


def enclosing_functions(name: str) -> Iterator[str]:
    """The function that a static variable or an exception handler is local to, if there is one."""
    if function := "??" in name[1:] and _read(name)[1]:
        yield function


def is_from_header(name: str) -> bool:
    """Whether it is a template's, a function's own or the compiler's: many files may define it."""
    return name.startswith("??_") or "?$" in _qualified_name(name) or "??" in name[1:]


def _qualified_name(name: str) -> str:
    """Enough of the name to hold its first template. A variable's type comes after it."""
    plain = _WITHOUT_TEMPLATES.match(name)
    return plain[0] if plain else name.partition("@@")[0]


def is_type_information(name: str) -> bool:
    """Return whether it describes a type, which any number of libraries may do."""
    return name.startswith("??_R")
