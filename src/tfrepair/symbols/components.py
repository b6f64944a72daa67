"""Which component a symbol belongs to, and what its name says about protobuf."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from string import digits

from tfrepair.facts.profiles import TENSORFLOW, Profile
from tfrepair.model import Component, Names
from tfrepair.support.patterns import regex
from tfrepair.symbols.names import ISOLATED, is_cxx, scope

_NAMESPACES = {
    "pb": Component.PROTOBUF,
    "absl": Component.ABSEIL,
    "llvm": Component.LLVM,
    "mlir": Component.LLVM,
    **dict.fromkeys(("grpc", "grpc_core", "grpc_impl", "grpc_event_engine"), Component.GRPC),
    **dict.fromkeys(("std", "__gnu_cxx", "__cxxabiv1"), Component.RUNTIME),
}
# Each of these is isolated whole, or not at all.
WHOLE_COMPONENTS = (Component.PROTOBUF, Component.ABSEIL, Component.GRPC, Component.LLVM)
_FILE_SYMBOL = r"(?:descriptor_table|TableStruct|AddDescriptors|scc_info(?:_\w+?)?)_"
_PLAIN_NAMES = tuple(
    (regex(pattern), component)
    for pattern, component in (
        (_FILE_SYMBOL + r"|utf8_range_|__(?:start|stop)_pb_defaults$", Component.PROTOBUF),
        (r"Absl|FLAGS_", Component.ABSEIL),
        (r"g(?:rpc|pr)_", Component.GRPC),
        (r"LLVM[A-Z]|mlir[A-Z]", Component.LLVM),
        (
            r"_(?:init|fini|end|edata|etext)$|__|_Unwind_|_ITM_|_?Py|DW\.ref"
            r"|(?:m|c|re|v|pv|aligned_)alloc$|c?free$|(?:posix_)?memalign$|malloc_|main$",
            Component.RUNTIME,
        ),
    )
)
_COMMON_SCOPES: dict[str, tuple[str, ...]] = {
    "6google8protobuf": ("google", "protobuf"),
    "St": ("std",),
    **{f"{len(namespace)}{namespace}": (namespace,) for namespace in _NAMESPACES},
}
_COMMON_SCOPE = regex(f"_Z(?:T[VIS]|Z)?NK?({'|'.join(_COMMON_SCOPES)})")
FLAG = "FLAGS_"
# How the variables start that stand for a .proto file or a flag, and end that stand for a message.
REGISTERED_PREFIXES = ("descriptor_table_", FLAG)
INSTANCE_SUFFIXES = ("_default_instance_E", "_default_instance_")
_ENUM_HELPER = regex(r"_(?:descriptor|IsValid|internal_data_)$")
_INSTANCE = regex(rf"_(\w+)_default_instance_(?:$|{ISOLATED.pattern})")
_DESCRIPTOR_TABLE = regex(rf"\??descriptor_table_(\w+_2eproto)(?:$|@@|{ISOLATED.pattern})")


class Vocabulary:
    """Tells the names that are one host's own, by its profile."""

    def __init__(self, profile: Profile) -> None:
        api = self._api = profile.namespaces
        self.namespaces = frozenset((*api, *profile.other_namespaces))
        self._c_prefixes = profile.c_prefixes
        files = _any_of(re.sub(r"[^A-Za-z0-9]", _escape, start) for start in profile.protos)
        self._file_symbol = regex(_FILE_SYMBOL + files)
        self._table = regex("descriptor_table_" + files)
        mangled = _any_of(f"{len(namespace)}{namespace}" for namespace in api)
        self._mangled = [f"N{len(namespace)}{namespace}" for namespace in api]
        # In Microsoft's mangling a class's outermost namespace comes last, before a closing `@`.
        self._msvc_mentions = regex(f"@{_any_of(api)}@@")
        # A few namespaces have most names.
        self._of_outer = lru_cache(maxsize=1 << 8)(self._of_plain)
        self._member = re.compile(rf"_ZNK?({mangled})([1-9]\d{{0,4}})")

    def classify(self, name: str, messages: Names) -> Component:
        """Return the component that a symbol belongs to.

        `messages` holds the classes of the host's generated messages.
        """
        # Most of the names that a wheel shares with its host are protobuf's, or a message's.
        if name.startswith(("_ZN6google8protobuf", "_ZNK6google8protobuf")):
            return Component.MESSAGES if self.mentions(name) else Component.PROTOBUF
        if member := self._member.match(name):
            inner = name[member.end() : member.end() + int(member[2])]
            if f"{member[1].lstrip(digits)}::{inner}" in messages:
                return Component.MESSAGES
        common = _COMMON_SCOPE.match(name)  # most names, without the work of reading all the scope
        parts = _COMMON_SCOPES[common[1]] if common else scope(name)
        outer = parts[0] if parts else name
        if outer in self.namespaces:
            return Component.MESSAGES if is_generated(parts, messages) else Component.CORE
        component = Component.PROTOBUF if parts[:2] == ("google", "protobuf") else None
        component = component or _NAMESPACES.get(outer if parts else "")
        if component is None:
            # Other projects' messages that the host holds go wherever their runtime goes.
            rest = Component.PROTOBUF if is_generated(parts, messages) else Component.OTHER
            return self._of_outer(outer) or rest
        # A template belongs with the types that it was instantiated for.
        if self.mentions(name):
            return Component.MESSAGES if component is Component.PROTOBUF else Component.CORE
        if component is Component.RUNTIME:
            if mentions_protobuf(name):
                return Component.PROTOBUF
            if ("@absl@@" if name[0] == "?" else "N4absl") in name:
                return Component.ABSEIL
        return component

    def _of_plain(self, name: str) -> Component | None:
        if self._file_symbol.match(name):
            return Component.MESSAGES
        if name.startswith(self._c_prefixes):
            return Component.CORE
        return next((found for pattern, found in _PLAIN_NAMES if pattern.match(name)), None)

    def mentions(self, name: str) -> bool:
        """Whether it is in one of the host's namespaces, or has one of the host's types in it."""
        if name.startswith("?"):
            return bool(self._msvc_mentions.search(name))
        for mangled in self._mangled:  # noqa: SIM110  (several times as quick as `any`, or a pattern)
            if mangled in name:
                return True
        return False

    def is_api(self, name: str) -> bool:
        """Whether only the host would be expected to provide this name."""
        # Microsoft's ABI mangles global variables too.
        name = name[1:] if name.startswith("?descriptor_table_") else name
        if is_cxx(name):
            return next(iter(scope(name)), None) in self._api
        return name.startswith(self._c_prefixes) or bool(self._table.match(name))


def _any_of(texts: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, texts)) or '(?!)'})"


def _escape(character: re.Match[str]) -> str:
    """As protoc writes a file's name into a symbol."""
    return f"_{ord(character[0]):02x}"


_TENSORFLOW = Vocabulary(TENSORFLOW)
classify, is_tensorflow_api = _TENSORFLOW.classify, _TENSORFLOW.is_api
mentions_tensorflow = _TENSORFLOW.mentions


def is_common_namespace(namespace: str) -> bool:
    """Whether it is that of a library which is known here, and so is no host's own."""
    return namespace in _NAMESPACES or namespace == "google"


def mentions_protobuf(name: str) -> bool:
    """Whether it is in protobuf's namespace, or has one of protobuf's types in it."""
    return "6google8protobuf" in name or "@protobuf@google@@" in name


def is_hash_seed(name: str) -> bool:
    """Whether it is the variable whose address abseil's inline code mixes into every hash."""
    return "5kSeedE" in name


def is_generated(parts: tuple[str, ...], messages: Names) -> bool:
    """Whether protoc writes what has this scope."""
    if len(parts) < 2:
        return False
    outer = parts[0]
    for part in parts[1:]:
        if (outer := f"{outer}::{part}") in messages:
            return True
    if _INSTANCE.match(parts[-1]) or parts[-1].endswith("DefaultTypeInternal"):
        return True
    return parts[-1][0].isupper() and bool(_ENUM_HELPER.search(parts[-1]))


def enum_of(name: str) -> tuple[str, ...]:
    """The scope of the enum for which protoc writes what has this name, or nothing."""
    *outer, last = scope(name) or ("",)
    return (*outer, last[: helper.start()]) if (helper := _ENUM_HELPER.search(last)) else ()


def message_classes(names: Iterable[str]) -> Names:
    """The generated classes, such as `tensorflow::OpDef`, whose default instances these are."""
    found = set()
    for name in names:
        if "_default_instance_" in name:
            parts = scope(name) or (name,)
            instance = _INSTANCE.match(parts[-1])
            if instance and parts[:2] != ("google", "protobuf"):
                found.add("::".join((*parts[:-1], instance[1])))
        elif name[:1] == "?" and name.startswith("?default_instance@"):
            # On Windows, TensorFlow exports this accessor for more classes than the instance.
            parts = scope(name)
            if parts[:2] != ("google", "protobuf"):
                found.add("::".join(parts[:-1]))
    return frozenset(found)


def flag_names(variables: Iterable[str]) -> Names:
    """The options that these variables stand for, in whatever namespace, such as `--verbose`."""
    last = ((scope(name) or (name,))[-1] for name in variables if FLAG in name)
    names = {name.removeprefix(FLAG) for name in last if name.startswith(FLAG)}
    # The macro defines FLAGS_noname beside each.
    return frozenset(f"--{name}" for name in names.difference(f"no{name}" for name in names))


def registry_entries(variables: Collection[str]) -> Names:
    """The flags and the `.proto` files that these variables stand for."""
    return flag_names(variables).union(filter(None, map(proto_file, variables)))


def proto_file(name: str) -> str | None:
    """The `.proto` file that a descriptor table registers."""
    table = _DESCRIPTOR_TABLE.match(name)
    return table and re.sub("_([0-9a-f]{2})", lambda code: chr(int(code[1], 16)), table[1])


# Each generation of the runtime has a class or function that the ones before it lack.
_GENERATIONS = (
    ("4.22 or later", regex(r"^_ZNK?6google8protobuf.*N4absl", re.MULTILINE)),
    ("3.15 to 3.21", regex(r"6google8protobuf(?:20stringpiece_internal|8internal15ThreadS)")),
    ("3.14 or earlier", regex(r"6google8protobuf(?:8internal11InitSCCImpl|11StringPiece)")),
)
_MSVC_GENERATIONS = (
    regex(r"^\?[?\w]+@(?:\w+@)*protobuf@google@@.*@absl@@", re.MULTILINE),
    regex(r"(?:@stringpiece_internal|ThreadSafeArena@internal)@protobuf@google@@"),
    regex(r"(?:InitSCCImpl@internal|StringPiece)@protobuf@google@@"),
)


def protobuf_generation(names: Iterable[str], *, whole: bool = True) -> str | None:
    """The range of protobuf releases that these symbols come from, if they show it.

    Every release since 3.15 has ThreadSafeArena, so that tells only in a `whole` runtime.
    """
    text = "\n".join(names)
    text = text if whole else text.replace("ThreadSafeArena", "")
    microsoft = "@" in text and "@protobuf@google@@" in text
    for (label, itanium), msvc in zip(_GENERATIONS, _MSVC_GENERATIONS, strict=True):
        if (msvc if microsoft else itanium).search(text):
            return label
    return None
