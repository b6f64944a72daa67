"""What a stripped library's text shows of a hidden protobuf (Itanium C++ ABI)."""

from tfrepair.facts.tensorflow import PROTO_ROOTS
from tfrepair.formats import Data
from tfrepair.model import Names
from tfrepair.support.patterns import regex
from tfrepair.symbols.names import scope

# A class's type name is emitted beside its vtable, so only by a library that defines the class.
_TYPE_NAMES = [
    regex(b"N" + namespace + rb"(?<![A-Za-z_]N" + namespace + rb")\w{3,200}E\0")
    for namespace in (*(f"{len(root)}{root}".encode() for root in PROTO_ROOTS), b"6google8protobuf")
]
# Text from the runtime's sources; its headers, which every op includes, have none of it.
_RUNTIME_TEXT = regex(rb"google/protobuf/[a-z_/]{3,60}\.cc\0")


def type_names(data: Data) -> Names:
    found = (match[:-1].decode() for pattern in _TYPE_NAMES for match in pattern.findall(data))
    plain = ((name, scope("_ZTS" + name)) for name in found)
    return frozenset(
        "::".join(parts)
        for name, parts in plain
        if name == "N" + "".join(f"{len(part)}{part}" for part in parts) + "E"
    )


def has_protobuf_strings(data: Data) -> bool:
    return has_registry(data) or bool(_RUNTIME_TEXT.search(data))


def has_registry(data: Data) -> bool:
    """Whether it holds the full runtime, whose messages each come with a descriptor."""
    return data.find(b"File already exists in database") >= 0
