"""The edits that can end a collision, and what a collision asks of one library."""

from enum import Enum
from typing import NamedTuple

from tfrepair.model.binary import Names
from tfrepair.model.finding import Finding

SEPARATION_COST = (
    "the package can no longer pass pybind11 objects to or from any other, which matters only if"
    " one was built against the other"
)


class Remedy(Enum):
    """An edit of one side of a collision. The value is what a report calls it."""

    ISOLATE = "bind it to its own symbols"
    WITHDRAW = "stop exporting those symbols"
    UNMERGE = "give it symbols of its own"
    HIDE_RUNTIME = "keep its libstdc++ to itself"
    HIDE_PIECE = "hide its piece of libstdc++"
    PIN = "make its users ask for this very file"
    UNNAME = "stop it from answering to that soname"
    REACH = "add the folder of its dependency to its rpath"
    SEPARATE = "give it a pybind11 registry of its own"


TAKE_NAMES = (Remedy.WITHDRAW, Remedy.HIDE_PIECE, Remedy.UNNAME)


class Demand(NamedTuple):
    """What a collision asks of one library."""

    finding: Finding
    remedy: Remedy | None
    names: Names
    soname: str
