"""What a library without symbols shows of protobuf: its run-time type information and its text."""

from collections.abc import Iterable, Iterator

import numpy as np

from tfrepair.formats.pe import constants as c
from tfrepair.formats.pe.file import PeFile
from tfrepair.model import NO_NAMES, Names
from tfrepair.support.patterns import regex
from tfrepair.symbols import msvc

_MESSAGE_LITE = b".?AVMessageLite@protobuf@google@@\0"
_CLASS = regex(rb"\.\?A[UV]((?:\w+@)+)@\0")
_TYPE_NAME = 16  # its offset in a type descriptor
_MOST_BASES = 16  # a generated message has three or four
# Text from the sources of the full and the lite runtime; their headers have none of it.
_RUNTIME_TEXT = regex(rb"File already exists in database|because it is missing required fields")
_RUNTIME_SOURCE = regex(rb"protobuf(?<=google[/\\]protobuf)[/\\][a-z_/\\]{3,60}(?<!\.pb)\.cc\0")


def has_protobuf_text(pe: PeFile) -> bool:
    return any(
        pattern.search(pe.data, section.offset, section.offset + section.stored)
        for section in pe.sections
        if not section.is_code
        for pattern in (_RUNTIME_SOURCE, _RUNTIME_TEXT)
    )


def message_classes(pe: PeFile, imports: Iterable[str], has_runtime: bool) -> Names:
    """MessageLite and the classes derived from it, where this library defines them.

    Every library that constructs a class inline gets a vtable for it, so a class counts only if
    none of its members is imported. A runtime without any was compiled without type information.
    """
    if pe.data.find(_MESSAGE_LITE) < 0:
        return NO_NAMES
    found = {name for locator in _locators(pe) if (name := _message_name(pe, locator))}
    found.update(["google::protobuf::MessageLite"] if has_runtime else [])
    scopes = [msvc.scope(name) for name in imports if name.startswith("?")]
    # A constructor's or destructor's scope is its class; any other member's has one more name.
    return frozenset(found).difference("::".join(s[:end]) for s in scopes for end in (-1, None))


def _locators(pe: PeFile) -> Iterator[int]:
    """A vtable's complete object locator is six words: the first is 1, the last its own address."""
    for section in pe.sections:
        if not section.is_code and section.stored >= 24:
            words = pe.table(c.DWORD, section.start, section.stored // 4, "a section")
            ones = np.flatnonzero(words[:-5] == 1)
            addresses = section.start + 4 * ones
            yield from addresses[words[ones + 5] == addresses].tolist()


def _message_name(pe: PeFile, locator: int) -> str | None:
    def word(address: int) -> int:
        return int.from_bytes(pe.read(address, 4), "little")

    hierarchy = word(locator + 16)
    count, array = min(word(hierarchy + 8), _MOST_BASES), word(hierarchy + 12)
    bases = (word(word(array + 4 * index)) + _TYPE_NAME for index in range(count))
    if not any(pe.read(base, len(_MESSAGE_LITE)) == _MESSAGE_LITE for base in bases):
        return None
    name = _CLASS.match(pe.read(word(locator + 12) + _TYPE_NAME, 512))
    return name and "::".join(reversed(name[1].decode().split("@")[:-1]))
