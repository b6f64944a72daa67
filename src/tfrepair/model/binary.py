"""A library as the readers describe it, the same for every format."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrepair.facts.libraries import BUNDLED_HASH, EXTENSION_MODULE
from tfrepair.model import linkage
from tfrepair.model.linkage import Linkage

Names = frozenset[str]
NO_NAMES: Names = frozenset()


class Component(str, Enum):
    """A body of code that is isolated or shared as one."""

    PROTOBUF = "protobuf"
    MESSAGES = "tensorflow-messages"
    CORE = "tensorflow-core"
    ABSEIL = "abseil"
    GRPC = "grpc"
    LLVM = "llvm"
    OTHER = "other"
    RUNTIME = "c++-runtime"

    @property
    def label(self) -> str:
        return _LABELS[self]


_LABELS = {
    Component.PROTOBUF: "protobuf",
    Component.MESSAGES: "TensorFlow's .proto messages",
    Component.CORE: "TensorFlow's core",
    Component.ABSEIL: "abseil",
    Component.GRPC: "gRPC",
    Component.LLVM: "LLVM",
    Component.OTHER: "third-party code",
    Component.RUNTIME: "the C and C++ runtime",
}


class Platform(NamedTuple):
    format: str  # "elf", "macho" or "pe"
    arch: str  # "x86_64" or "aarch64", whatever the system calls them

    def __str__(self) -> str:
        system = {"elf": "Linux", "macho": "macOS", "pe": "Windows"}[self.format]
        return f"{system} {self.arch}"


class Descriptor(NamedTuple):
    """A serialized FileDescriptorProto that a library embeds."""

    file: str  # such as "tensorflow/core/framework/op_def.proto"
    body: bytes  # the fields after the name


class Release(NamedTuple):
    """An embedded library, as a message names it."""

    library: str  # what its symbols show, such as "OpenSSL"
    name: str  # what it calls itself, such as "LibreSSL"
    version: str | None

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


class Closeness(IntEnum):
    """How near a --debug-file came to being a library's."""

    FOREIGN = 0  # no library of that format could use it
    KIND = 1
    LAYOUT = 2  # a map with the library's sections
    SAME = 3  # it is of the same build


class DebugMatch(NamedTuple):
    """The verdict on one --debug-file for one library."""

    path: Path
    reason: str | None  # why it does not serve; None if it does
    closeness: Closeness = Closeness.FOREIGN


@dataclass(frozen=True, eq=False)
class Binary:
    """One library or executable of a wheel, for one architecture.

    Symbol names are mangled, and hold one character for each byte of the file's name.
    """

    member: str
    path: str | None  # where it is installed, relative to site-packages; None if elsewhere
    platform: Platform
    name: str | None = None  # the name that others link against
    needed: tuple[str, ...] = ()
    rpaths: tuple[str, ...] = ()
    executable: bool = False

    exports: Names = NO_NAMES
    weak: Names = NO_NAMES  # exports that any number of libraries may define
    unique: Names = NO_NAMES  # exports that the loader merges across the whole process
    replaceable: Names = NO_NAMES  # exports that its own code reaches through the loader
    addressed: Names = NO_NAMES  # those of them that it does more than call
    hidden: Names = NO_NAMES  # defined, but not exported
    imports: Names = NO_NAMES
    optional_imports: Names = NO_NAMES
    # What narrows a lookup: a symbol's version (ELF), or the library an import names.
    qualifiers: Mapping[str, str] = field(default_factory=dict)
    sizes: Mapping[str, int] = field(default_factory=dict)  # of data; 0 if unknown
    state: Names = NO_NAMES  # data that stays writable

    stripped: bool = False
    debug_matches: tuple[DebugMatch, ...] = ()
    type_names: Names = NO_NAMES  # when stripped: classes such as "tensorflow::OpDef"
    message_types: Names = NO_NAMES  # every message class, where type information gives bases
    protobuf_strings: bool = False  # when stripped: it holds the runtime's own messages
    protobuf_registry: bool = False  # and that text is of the full runtime
    protobuf_generation: str | None = None  # where the loader model needs it
    protobuf_landmarks: Names = NO_NAMES  # the keys of `facts.protobuf.LANDMARKS` that it names
    abseil_views: Names = NO_NAMES  # its names with the string_view that abseil has before C++17
    descriptors: tuple[Descriptor, ...] = ()
    opens_only_locally: bool = False  # it calls dlopen, and visibly never with RTLD_GLOBAL
    may_open: Names = NO_NAMES  # otherwise, the file names of libraries among its strings
    registries: Names = NO_NAMES  # the keys under which it looks for pybind11's registry of types
    releases: tuple[Release, ...] = ()  # of the well-known libraries in it that state one
    shows_bazel: bool = False
    initialisers: int = 0
    marks: Names = NO_NAMES  # left by an earlier repair; see `mark`
    digest: int = 0  # of its build ID or its bytes, by which copies of it are known
    linkage: Linkage | None = None  # if the sets above do not tell all that the loader reads

    @property
    def file_name(self) -> str:
        return self.member.rpartition("/")[2]

    @property
    def is_module(self) -> bool:
        """Whether Python imports it. SWIG's and Bazel's have no tag in their file names."""
        entry = f"PyInit_{self.file_name.partition('.')[0]}"
        return entry in self.exports or bool(EXTENSION_MODULE.search(self.file_name))

    @property
    def is_linkable(self) -> bool:
        """Whether programs and later add-ons may link it, as they cannot one with a hashed name."""
        return self.file_name.startswith("lib") and not BUNDLED_HASH.search(self.file_name)

    @property
    def is_stub(self) -> bool:
        """Whether it has no symbols, and is only there to load another library."""
        return self.linkage is not None and self.linkage.is_stub

    def loader_view(self) -> Linkage:
        """Return it as the model of the loader takes it."""
        if self.linkage:
            return replace(self.linkage, needed=self.needed)
        imports = self.imports | self.optional_imports
        names = np.array([*self.exports, *imports], object)
        defined, flags = np.arange(len(names)) < len(self.exports), np.zeros(len(names), np.uint8)
        flags[defined], flags[~defined] = linkage.EXPORT, linkage.IMPORT | linkage.SEARCHED
        for flag, members in (
            (linkage.WEAK, self.weak | self.optional_imports),
            (linkage.STATE, self.state),
            (linkage.SEARCHED, self.replaceable | self.weak),
        ):
            flags[np.fromiter(map(members.__contains__, names), bool, len(names))] |= flag
        numbers = {tie: linkage.hash_version(tie) for tie in {None, *self.qualifiers.values()}}
        ties = np.array([numbers[self.qualifiers.get(name)] for name in names], np.uint32)
        return Linkage(
            *(self.name, self.needed, self.rpaths, linkage.hash_names(names.tolist()), flags),
            ties * ~defined,
            linkage.NamesIn(names),
            self.executable,
        )


def mark(fate: str, component: Component) -> str:
    """The note a repaired library carries about a hidden copy that was `retired` or `left`.

    The copy's symbols stay in the file, so nothing else tells a later run what became of it.
    """
    return f"{fate}_{component.name.lower()}"


GUARDED = "guarded"  # the mark of a plugin whose entry points answer once
SIGNED = "signed"  # the mark of a file whose signature is more than ad hoc
