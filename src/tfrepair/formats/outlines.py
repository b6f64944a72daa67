"""A descriptor reduced to what decides its classes' layout and meaning.

Field numbers are those of descriptor.proto. Left out are what protoc releases write differently
and what generated C++ does not depend on: JSON names, imports, services, reserved names and
numbers, and every option that is not listed here.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from xxhash import xxh32_hexdigest

from tfrepair.formats.wire import Malformed, fields, varint
from tfrepair.model import Descriptor

# For the file (under "") and for each message and enum, its members in order, as words of the form
# "name=digest". Text, because the index holds thousands and must load in milliseconds.
Outline = dict[str, str]
_Message = dict[int, list[bytes]]

_DEEPEST = 32  # protoc rejects messages that are nested deeper
# name, extendee, number, label, type, type_name, default_value, oneof_index, proto3_optional
_FIELD = (1, 2, 3, 4, 5, 6, 7, 9, 17)
_FIELD_OPTIONS = (1, 2, 5, 10, 15, 21)  # ctype, packed, lazy, weak, unverified_lazy, features
_MESSAGE_OPTIONS = (1, 7, 12)  # message_set_wire_format, map_entry, features
_ENUM_OPTIONS = (7,)  # features
_FILE_OPTIONS = (50,)  # features


@lru_cache(maxsize=1024)  # more than TensorFlow has files; sibling libraries repeat them
def outline(descriptor: Descriptor) -> Outline | None:
    """Return its outline, or None if it is damaged. Do not change the result."""
    try:
        file = _parse(descriptor.body)
        package, syntax = _text(file[2]), _text(file[12]) or "proto2"
        kind = _word("(file)", package, syntax, file[14], _options(file[8], _FILE_OPTIONS))
        members = [kind, *_types(file[4], file[5]), *map(_field, file[7])]
        return {"": " ".join(members), **dict(_definitions(package, file[4], file[5], 0))}
    except Malformed:
        return None


@lru_cache(maxsize=1024)
def declared(descriptor: Descriptor) -> frozenset[str]:
    """Return the full names that registering it takes: those of the file's own scope.

    What is nested in them cannot collide unless they do. An enum's values are its siblings.
    """
    try:
        file = _parse(descriptor.body)
        values = (value for enum in file[5] for value in _parse(enum)[2])
        names = [*map(_name, (*file[4], *file[5], *file[6], *file[7], *values))]
        extended = ((_text(field[2]), field[3]) for field in map(_parse, file[7]))
        numbers = [
            f"extension {varint(n[-1], 0, len(n[-1]))[0]} of {of[1:]}" for of, n in extended if n
        ]
    except Malformed:
        return frozenset()
    return frozenset([*(f"{_text(file[2])}.{name}".lstrip(".") for name in names), *numbers])


def first_difference(own: Outline, theirs: Outline) -> str | None:
    """Return how `own` first differs from TensorFlow's outline of the same file, if it does."""
    # A message's own difference says more than the list of the file's messages.
    for name in sorted((name for name in own if name in theirs), key=lambda name: not name):
        if own[name] != theirs[name]:
            here, there = (dict(_members(side[name])) for side in (own, theirs))
            return _difference(name or "the file", here, there)
    return None


def _members(words: str) -> Iterator[tuple[str, str]]:
    return ((name, digest) for name, _, digest in (word.rpartition("=") for word in words.split()))


def _difference(owner: str, here: dict[str, str], there: dict[str, str]) -> str:
    for member in (*here, *there):
        if member not in there:
            return f"{owner} has {member} here, and not in TensorFlow"
        if member not in here:
            return f"{owner} has {member} in TensorFlow, and not here"
        if here[member] != there[member]:
            what = "its declaration" if member.startswith("(") else member
            return f"{owner} differs in {what}"
    return f"{owner} has its members in another order"


def _definitions(
    prefix: str, messages: list[bytes], enums: list[bytes], depth: int
) -> Iterator[tuple[str, str]]:
    """Yield the full name and the members of each of these types, and of those nested in them."""
    if depth > _DEEPEST:
        raise Malformed
    for message in map(_parse, messages):
        name = f"{prefix}.{_text(message[1])}".lstrip(".")
        ranges = [(span[1], span[2]) for span in map(_parse, message[5])]
        members = [
            _word("(message)", ranges, _options(message[7], _MESSAGE_OPTIONS)),
            *map(_field, message[2] + message[6]),
            *(_word(_name(oneof)) for oneof in message[8]),
            *_types(message[3], message[4]),
        ]
        yield name, " ".join(members)
        yield from _definitions(name, message[3], message[4], depth + 1)
    for enum in map(_parse, enums):
        members = [_word("(enum)", _options(enum[3], _ENUM_OPTIONS))]
        members += (_word(_text(value[1]), value[2]) for value in map(_parse, enum[2]))
        yield f"{prefix}.{_text(enum[1])}".lstrip("."), " ".join(members)


def _types(messages: list[bytes], enums: list[bytes]) -> Iterator[str]:
    """Yield a word for each. Generated code finds a type's reflection by its place in this list."""
    yield from (_word(_name(message), "message") for message in messages)
    yield from (_word(_name(enum), "enum") for enum in enums)


def _field(data: bytes) -> str:
    field = _parse(data)
    return _word(_text(field[1]), [field[n] for n in _FIELD], _options(field[8], _FIELD_OPTIONS))


def _options(parts: list[bytes], numbers: Iterable[int]) -> list[list[bytes]]:
    options = _parse(b"".join(parts))
    return [options[number] for number in numbers]


def _word(name: str, *facts: object) -> str:
    return f"{name}={xxh32_hexdigest(repr(facts).encode())}"


def _name(message: bytes) -> str:
    return _text([value for number, value in fields(message) if number == 1])


def _text(values: list[bytes]) -> str:
    return values[-1].decode("latin-1") if values else ""


def _parse(message: bytes) -> _Message:
    parsed: _Message = defaultdict(list)
    for number, value in fields(message):
        parsed[number].append(value)
    return parsed
