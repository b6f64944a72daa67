"""What a plan changes in one library."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from tfrepair.model.binary import NO_NAMES, Component, Names
from tfrepair.model.relinking import Relinking


@dataclass(frozen=True)
class Share:
    """Bind a library to TensorFlow's copy of some components."""

    exported: Names  # definitions that become imports
    hidden: Names  # definitions whose users must be relinked
    strong: Names  # those of both that no header provides
    roots: Names  # its exports that must keep working
    hidden_components: frozenset[Component] = frozenset()
    linker_bound: bool = False  # symbol edits alone would not repair it
    relink: bool = True  # False: the hidden copies are known to have to stay


@dataclass(frozen=True)
class Edit:
    """Everything that changes in one library."""

    remove: bool = False
    hide: Names = NO_NAMES
    protect: Names = NO_NAMES  # bind to its own definition, and keep exporting it
    rename: Mapping[str, str] = field(default_factory=dict)
    share: Share | None = None
    relinking: Relinking | None = None  # what the proof made of `share`; editors need both
    # Imports that must now come from TensorFlow, and the library that provides each.
    rebind: Mapping[str, str] = field(default_factory=dict)
    guard: Names = NO_NAMES
    add_needed: tuple[str, ...] = ()
    replace_needed: Mapping[str, str] = field(default_factory=dict)
    rpaths: tuple[str, ...] | None = None  # the whole new list


@dataclass(frozen=True)
class Outcome:
    """What applying an edit did that the edit itself does not say."""

    retired: tuple[str, ...] = ()  # initialisers and finalisers
    relinked: int = 0  # references
    notes: tuple[str, ...] = ()
