"""A library as it lies in memory, in terms that every format shares."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from tfrepair.formats.definitions import Definitions
from tfrepair.formats.spans import Column, Spans
from tfrepair.model import NO_NAMES, Names

# Thread-local variables are given addresses from here, so that one lookup serves both kinds.
THREAD_LOCAL = 1 << 60


class Holds(Enum):
    ADDRESS = auto()
    INDEX_BASE = auto()  # a constant in an instruction, to which an index is added
    CODE_OFFSET = auto()  # 32 bits in an exception table, which must lead to code of this library
    THREAD_MODULE = auto()  # names a thread-local block, with the offset in the next word
    THREAD_DESCRIPTOR = auto()
    THREAD_OFFSET = auto()


THREAD_KINDS = (Holds.THREAD_MODULE, Holds.THREAD_DESCRIPTOR, Holds.THREAD_OFFSET)


class Pointer(NamedTuple):
    """A place in data, or among the code, that leads somewhere."""

    place: int
    name: str | None  # the symbol that the loader looks up for it, if any
    address: int | None  # where it leads if that is in this library
    holds: Holds = Holds.ADDRESS
    fixed: str = ""  # why it cannot be redirected, if so; "{}" stands for the target


class Record(NamedTuple):
    """The linker's own note of a reference."""

    place: int
    name: str | None  # None if it names only a section: the target is then local to its file
    symbol: int  # the address of that name or section
    addend: int


class Obstacle(NamedTuple):
    reason: str
    way_out: str


OPTIMISED_WHOLE = Obstacle(
    "it is link-time optimised, which may have merged parts of the copy into its own code",
    "build without link-time optimisation (-flto, /GL)",
)


class Image(ABC):
    """The defaults suit a format that does not have the feature in question."""

    arch: str
    share_at_source: str  # how a build for this system avoids the copy
    definitions: Definitions
    sections: list[range]
    code: Spans
    slots: Spans  # tables of unrelated pointers, such as the GOT
    boundaries: list[int]  # other addresses where a function or a section starts or ends
    routines: dict[int, int]  # initialisers, then finalisers: each list entry's place and target
    entry_points: list[int]  # other code and data that the loader or a runtime uses

    function_starts: Sequence[int] = ()  # from the unwind tables and the like, where names may lack
    obstacle: Obstacle | None = None  # why nothing can be proved of this library
    doubt: Obstacle | None = None  # why a hidden copy may have parts that no symbol shows
    stripped: Obstacle | None = None  # set if only its exports have names
    sized = False  # whether symbols give their size, and no object goes without one
    exports_are_sized = False  # whether those of a stripped library do
    stubs = Spans(())  # the linker's code that only jumps through a slot
    padding = Spans(())  # where a map shows that nothing lies
    names_variables = True  # if not, what follows a variable of unknown size may be another
    exact_adr = False  # aarch64: the linker never turns `adrp` into `adr`
    whole_units: frozenset[int] = frozenset()  # object files of which every definition is known
    sources: Mapping[int, str] = {}  # the source file of each object file, without its folder
    maybe_inline: Names = (
        NO_NAMES  # any object file may have defined these, whatever the target says
    )
    unit_advice = ""  # how to make the linker record each symbol's object file
    partial_advice = ""  # how to supply what a map that stands in for the symbols leaves out
    record_advice = ""  # how to make it record each reference, if it can
    has_records = False
    # Whether a compiler may have reached a global variable by a local label, which no record names.
    aliases_variables = True
    types_by_name = False  # two `std::type_info` of one name are equal
    windows = False  # its calling convention
    completes_pointers = False  # added code fills in redirected pointers, as the loader cannot
    early_code: Sequence[int] = ()  # runs before redirected pointers have their values
    table_bases: Sequence[int] = ()  # what larger code models count offsets from
    hides_personality = False  # it has exception tables, and imports nothing that reads them

    @abstractmethod
    def read(self, address: int, size: int) -> bytes:
        """Return up to `size` bytes; fewer where the file has no more there."""

    @abstractmethod
    def is_state(self, address: int) -> bool:
        """Whether it stays writable after loading."""

    @abstractmethod
    def is_slot(self, address: int) -> bool:
        """Whether it is in a table of unrelated pointers, such as the GOT."""

    @abstractmethod
    def is_internal(self, address: int, name: str) -> bool:
        """Whether only its own object file could name this definition."""

    @abstractmethod
    def pointers(self, start: int, end: int) -> list[Pointer]: ...

    @abstractmethod
    def pointer_table(self) -> tuple[Column, Column]:
        """The place and target of every word that the loader points into this library."""

    @abstractmethod
    def exports(self) -> Iterable[tuple[str, int]]:
        """Each name that another library can bind to, with its address."""

    def may_be_internal(self, address: int, name: str) -> bool:
        """The same, or its name does not tell, as that of a static in a demangled map."""
        return self.is_internal(address, name)

    def has_pointers(self, start: int, end: int) -> bool:
        return bool(self.pointers(start, end))

    def fixed_thread_slots(self) -> list[Pointer]:
        """Those that hold a variable's distance from the thread's own address."""
        return []

    def is_code(self, address: int) -> bool:
        return address in self.code

    def unit_at(self, address: int) -> int:
        """The object file that a linker map gives for this address, or 0."""
        return 0

    def is_default_visibility(self, name: str) -> bool:
        """Whether other files' code is known to have been compiled to find it through a slot."""
        return False

    def is_looked_up(self, name: str) -> bool:
        """Whether the linker left its references to this definition to the loader."""
        return False

    def records(self, start: int, end: int) -> list[Record]:
        return []
