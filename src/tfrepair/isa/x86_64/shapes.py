"""x86_64: one scan for all functions that differ only in the distances to what they refer to.

Sibling libraries hold much the same functions, each linked at another address. A distance is the
last part of an instruction short of its constant, so its value changes no instruction's length.
"""

from collections import defaultdict, deque
from struct import Struct, pack

from tfrepair.isa.x86_64 import scan as plain
from tfrepair.model.references import Code, Reference, Scan, Shape, Use

# Bounds on memory and on the search. A function that is forgotten is scanned again.
_BYTES, _OF_ONE_SIZE = 2 << 20, 64
_FIELD = 4


class _Template:
    __slots__ = ("_distances", "_rows", "mask", "rest", "shape")

    def __init__(self, code: bytes, start: int, references: list[Reference]) -> None:
        self.shape = Shape()
        # Each reference's offset, size and use, and its target's offset if the distance is fixed.
        self._rows: list[tuple[int, int, Use, int | None]] = []
        mask, layout, position = bytearray(b"\xff") * len(code), "<", 0
        for site, size, use, target, _ in references:
            offset, distance = site - start, pack("<q", target - site - size)[:_FIELD]
            field = code.find(distance, offset, offset + size)
            is_certain = field >= 0 and field == code.rfind(distance, offset, offset + size)
            self._rows.append((offset, size, use, None if is_certain else target - start))
            if is_certain:
                mask[field : field + _FIELD] = bytes(_FIELD)
                layout, position = f"{layout}{field - position}xi", field + _FIELD
        self._distances = Struct(layout)
        self.mask = int.from_bytes(mask, "little")
        self.rest = int.from_bytes(code, "little") & self.mask

    def references(self, code: bytes, start: int) -> list[Reference] | None:
        """Those of a function that fits the mask; None if one has become a branch within it."""
        found, distances = [], iter(self._distances.unpack_from(code))
        length, new = len(code), tuple.__new__
        for offset, size, use, fixed in self._rows:
            target = offset + size + next(distances) if fixed is None else fixed
            if 0 <= target < length and use is Use.BRANCH:
                return None
            found.append(new(Reference, (start + offset, size, use, start + target, None)))
        return found


def _recent() -> deque[_Template]:
    return deque(maxlen=_OF_ONE_SIZE)


class Scanner:
    """For one thread."""

    def __init__(self) -> None:
        self._templates: dict[int, deque[_Template]] = defaultdict(_recent)
        self._held = 0

    def scan(self, image: Code, start: int, end: int) -> Scan:
        """Return what the plain scan does, and the function's shape."""
        code = image.read(start, end - start)
        if len(code) != end - start:
            return plain.scan(image, start, end)
        number = int.from_bytes(code, "little")
        for known in self._templates[len(code)]:
            if number & known.mask == known.rest:
                if (references := known.references(code, start)) is not None:
                    return Scan(references, None, known.shape)
        found = plain.scan(image, start, end)
        if found.undecoded is not None or len(code) > _BYTES:
            return found
        self._held += len(code)
        if self._held > _BYTES:
            self._templates.clear()
            self._held = len(code)
        template = _Template(code, start, found.references)
        self._templates[len(code)].appendleft(template)
        return Scan(found.references, None, template.shape)
