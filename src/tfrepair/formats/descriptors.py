"""Finding the serialized FileDescriptorProto that protoc embeds for each .proto file.

They are found by content, so symbols are not needed. Generated code for the lite runtime has none.
"""

from collections.abc import Iterable, Iterator

from tfrepair.formats import Data
from tfrepair.formats.wire import LENGTH, VARINT, Malformed, field_at
from tfrepair.model import Descriptor
from tfrepair.support.patterns import regex

Span = tuple[int, int]  # offsets in the data

# protoc writes the fields in the order of their numbers: the name, and then the package, an import,
# a message or an enum.
_END_OF_NAME = regex(rb"\.proto[\x12\x1a\x22\x2a]")
_PATH = regex(rb"[\w./+-]+")
_LONGEST_NAME = 255  # TensorFlow's longest has under 100 bytes
_NAME, _SYNTAX, _EDITION = 1, 12, 14
# The wire type of each later field of FileDescriptorProto, from descriptor.proto.
_FIELDS = {**dict.fromkeys((*range(2, 10), _SYNTAX, 15), LENGTH), 10: VARINT, 11: VARINT}
_FIELDS[_EDITION] = VARINT


def find_descriptors(data: Data, spans: Iterable[Span]) -> tuple[Descriptor, ...]:
    """Return each distinct descriptor that lies whole within one of these spans."""
    found = (item for span in _disjoint(spans, len(data)) for item in _within(data, *span))
    return tuple(dict.fromkeys(found))


def _disjoint(spans: Iterable[Span], size: int) -> Iterator[Span]:
    """Yield the spans without overlaps, so that damaged headers cannot multiply the work."""
    done = 0
    for start, end in sorted(spans):
        if max(start, done) < min(end, size):
            yield max(start, done), min(end, size)
            done = end


def _within(data: Data, position: int, end: int) -> Iterator[Descriptor]:
    floor = position
    while match := _END_OF_NAME.search(data, position, end):
        position = match.end() - 1
        if name := _name_before(data, floor, position):
            body = position
            position, complete = _end_of_fields(data, body, end)
            if complete:
                yield Descriptor(name, bytes(data[body:position]))
            floor = position


def _name_before(data: Data, floor: int, end: int) -> str | None:
    """Return the file name that ends here, if it is the first field of a message."""
    before = bytes(data[max(floor, end - _LONGEST_NAME - 3) : end])
    tag = len(before)
    while (tag := before.rfind(_NAME << 3 | LENGTH, 0, tag)) >= 0:
        try:
            _, _, start, stop = field_at(before, tag, len(before))
        except Malformed:
            continue
        if stop == len(before) and _PATH.fullmatch(before, start):
            return before[start:].decode()
    return None


def _end_of_fields(data: Data, position: int, end: int) -> tuple[int, bool]:
    """Return where the file's fields stop, and whether that is surely the descriptor's end.

    Its length is stored elsewhere, but it is a C string, and `syntax` or `edition` comes last.
    """
    last = _NAME
    while position < end and data[position]:
        try:
            number, kind, _, stop = field_at(data, position, end)
        except Malformed:
            break
        if number < last or _FIELDS.get(number) != kind:
            break
        if number == _SYNTAX and data[stop - 6 : stop] in (b"proto2", b"proto3"):
            return stop, True
        last, position = number, stop
    return position, last >= _EDITION or (last > _NAME and position < end and not data[position])
