"""What a plan changes in one library."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import filterfalse
from typing import NamedTuple

from tfrepair.facts.profiles import TENSORFLOW, Profile
from tfrepair.model.binary import NO_NAMES, Component, Names
from tfrepair.model.provenance import Provenance
from tfrepair.model.relinking import Assurance, Relinking
from tfrepair.support.lean import without


class Share(NamedTuple):
    """Bind a library to TensorFlow's copy of some components."""

    exported: Names  # definitions that become imports
    hidden: Names  # definitions whose users must be relinked
    strong: Names  # those of both that no header provides
    roots: Names  # its exports that siblings may use
    hidden_components: frozenset[Component] = frozenset()
    linker_bound: bool = False  # symbol edits alone would not repair it
    has_hidden_copy: bool = True  # some copy is not among its exports
    relink: bool = True  # False: the hidden copies are known to have to stay
    shrink: bool = False  # also remove what is then dead
    inline: Names = NO_NAMES  # those of `exported` that a correct rebuild defines if it uses them
    replaceable: Names = NO_NAMES  # its definitions of what the host exports as weak
    overriding: Names = NO_NAMES  # those of `inline` that are strong here, and weak in the host
    components: frozenset[Component] = frozenset()  # of all its copies that are to be shared
    others: Names = NO_NAMES  # its other definitions that TensorFlow has too
    messages: Names = NO_NAMES  # the classes of TensorFlow's generated messages
    provenance: Provenance = Provenance()  # the host's
    profile: Profile = TENSORFLOW


class Edit(NamedTuple):
    """Everything that changes in one library."""

    remove: bool = False
    hide: Names = NO_NAMES
    protect: Names = NO_NAMES  # bind to its own definition, and keep exporting it
    rename: Mapping[str, str] = {}
    alias: Names = NO_NAMES  # renamed exports that a lookup by their old names must still find
    share: Share | None = None
    relinking: Relinking | None = None  # what the proof made of `share`; editors need both
    # Imports that must now come from TensorFlow, and the library that provides each.
    rebind: Mapping[str, str] = {}
    guard: Names = NO_NAMES
    add_needed: tuple[str, ...] = ()
    replace_needed: Mapping[str, str] = {}
    remove_needed: tuple[str, ...] = ()
    rpaths: tuple[str, ...] | None = None  # the whole new list
    name: str | None = None  # its new soname or install name; empty if it is to have none
    moved_to: str | None = None  # the member that it becomes
    forward: bool = False  # a `Stub` takes its place
    keep_loaded: bool = False  # `dlclose` is to leave it in the process
    registries: Mapping[str, str] = {}  # new pybind11 keys, each as long

    def withdrawn(self, exports: Names) -> Names:
        """Return those of a library's exports that no longer answer under their names."""
        return self.hide | exports.intersection(filterfalse(self.alias.__contains__, self.rename))

    def keeping(self, definitions: Names) -> Edit:
        """The same edit, but for these definitions, which do not become imports."""
        if not self.share or not definitions:
            return self
        share = self.share._replace(exported=self.share.exported - definitions)
        rebind = without(self.rebind, definitions)
        # A body that is the wheel's own must not give way to TensorFlow's when that is global.
        own = definitions & self.share.exported & (self.share.strong | self.share.overriding)
        return self._replace(share=share, rebind=rebind, protect=self.protect | own)


class Stub(NamedTuple):
    """A new ELF library that holds nothing, and leads to a real one."""

    library: str  # the real one's member, as the package came
    soname: str | None = None
    auxiliary: str | None = None  # a path that is loaded if it exists, and searched in its place
    needed: str | None = None
    runpath: str | None = None


class Outcome(NamedTuple):
    """What applying an edit did that the edit itself does not say."""

    retired: tuple[str, ...] = ()  # initialisers and finalisers
    relinked: int = 0  # references
    notes: tuple[str, ...] = ()
    kept: Names = NO_NAMES  # those of `Share.inline` that stay definitions
    assurance: Assurance = Assurance.LOADER
    saved: int = 0  # bytes of the compressed library, by shrinking
