"""What a name says about whose definition it is."""

from collections.abc import Callable, Iterable
from functools import lru_cache

from tfrepair.facts.profiles import Profile
from tfrepair.facts.tensorflow import PROTO_PATH
from tfrepair.model import Component, Names, Share
from tfrepair.support.patterns import regex
from tfrepair.symbols.components import Vocabulary, is_generated, proto_file
from tfrepair.symbols.names import enclosing_functions, is_cxx, is_from_header, scope

_C_RUNTIME = regex(
    r"__|DW\.ref\.|_Unwind|_Init_thread_|(?:mem(?:cpy|set|move)|strlen|atexit|abort|_dyld_private)$"
)
_THROW_TABLE = regex(r"_TI[CVU]*\d|_CTA\d|_CT\?")  # Microsoft's, for each type that is thrown
_RUNTIME_NAMESPACES = ("std", "__gnu_cxx", "__cxxabiv1")
# Code that a linker or an outliner writes, which runs only as part of whatever branches to it.
ERRATUM = regex(r"e843419@|__CortexA53843419|__erratum_")
_VENEER = regex(rf"OUTLINED_FUNCTION_|{ERRATUM.pattern}|__AArch64\w+Thunk_|.*(?:_veneer|\$thunk)$")
_CLASS_DATA = "_class_data_"  # since 6.30, protoc puts this table beside each message's class
_LIBRARIES = (Component.PROTOBUF, Component.MESSAGES, Component.ABSEIL)
_PROTOBUF_VARIABLE = regex(r"_ZN6google8protobuf|\??descriptor_table_google_2fprotobuf_2f")
_FILE_TABLE = regex(rf"\??(?:descriptor_table|scc_info_\w+?)_{PROTO_PATH}")


class Naming:
    def __init__(self, share: Share, shared: Names, replaced: frozenset[Component]) -> None:
        """`replaced` holds the components of which TensorFlow's copy takes over all state."""
        self._share, self._shared, self._replaced = share, shared, replaced
        self.strong = share.strong & shared
        self.duplicates = self.strong | (share.strong & share.inline)  # with the bodies that stay
        self.all_sources = share.provenance.sources
        self.host = share.profile
        self.has_core = Component.CORE in replaced
        self.vocabulary, self.component = _classifier(share.profile, share.messages)

    def is_part_of(self, name: str, functions: Names) -> bool:
        """Whether it is a static variable, a clone or a cold part of one of these functions."""
        return not functions.isdisjoint(_enclosing(name))

    def is_library_code(self, name: str) -> bool:
        """Whether it comes from the copy's sources or headers, and so runs only if referred to."""
        return (
            name in self._shared
            or name in self._share.inline
            or self.component(name) in _LIBRARIES
            or self.is_part_of(name, self._shared)
            or bool(_VENEER.match(name))
        )

    def is_of_a_library(self, name: str) -> bool:
        """Whether it is protobuf's, abseil's or a message's, and no class that registers itself."""
        return self.component(name) in _LIBRARIES

    def is_generated(self, name: str) -> bool:
        """Whether it is a member of a message's class, which protoc writes."""
        return is_generated(scope(name), self._share.messages)

    def without_library_code(self, names: Iterable[str]) -> set[str]:
        others = set(names) - self._shared - self._share.inline
        return {name for name in others if not self.is_library_code(name)}

    def is_inline(self, name: str) -> bool:
        return name in self._share.inline

    def is_duplicate(self, name: str) -> bool:
        """Whether TensorFlow exports this definition too, be it strong or from a header."""
        return name in self._shared or self.stays(name) or name in self._share.replaceable

    def is_left(self, name: str) -> bool:
        """Whether it was to be shared, and this proof leaves it in use."""
        return name in self._share.hidden and name not in self._shared

    def stays(self, name: str) -> bool:
        """Whether it is a duplicate that stays in use."""
        return self.is_left(name) or name in self._share.others

    def is_wheels(self, name: str, *, surely: bool = False) -> bool:
        """Whether none of the copy's object files can define or use this external name.

        Ops are often written in TensorFlow's namespace, but so are helpers that it keeps hidden.
        """
        if name in self._shared or self.stays(name) or self.is_inline(name):
            return False
        if file := proto_file(name):
            return not file.startswith("google/protobuf/") and not self.is_stray(name)
        component = self.component(name)
        if component is Component.CORE:
            return not surely and Component.CORE not in self._share.components
        return component is Component.OTHER and not is_runtime(name) and not _VENEER.match(name)

    def may_be_core(self, name: str) -> bool:
        """Whether it is in the namespace of a core of which the library has a copy."""
        return self.has_core and self.component(name) is Component.CORE

    def is_wheels_own(self, name: str) -> bool:
        """Whether it is a C++ function or variable of the wheel's that comes from no header."""
        return is_cxx(name) and not is_from_header(name) and self.is_wheels(name, surely=True)

    def is_protobufs_static(self, source: str, name: str) -> bool:
        """Whether the host's protobuf, which is to replace the copy, has it in this source file."""
        return (
            Component.PROTOBUF in self._replaced
            and source in self.all_sources
            and scope(name)[:2] == ("google", "protobuf")
            and not is_from_header(name)
            and self._share.provenance.has_static(source, name)
        )

    def is_stray(self, name: str) -> bool:
        """Whether a variable of this name is the copy's, though TensorFlow does not export it."""
        if name.startswith("?"):  # TensorFlow for Windows exports only a part of each component
            if _FILE_TABLE.match(name):
                return Component.MESSAGES in self._replaced
            parts = scope(name)
            if parts[:1] == ("absl",) or parts[:2] == ("google", "protobuf"):
                return self.component(name) in self._replaced
        return (
            Component.PROTOBUF in self._replaced
            and bool(_PROTOBUF_VARIABLE.match(name))
            and self.component(name) is Component.PROTOBUF
        )


_Classifier = tuple[Vocabulary, Callable[[str], Component]]
_latest: list[tuple[Profile, Names, _Classifier]] = []


def _classifier(profile: Profile, messages: Names) -> _Classifier:
    """Sibling libraries repeat most of their names, so the last one's answers are kept."""
    if _latest and _latest[0][:2] == (profile, messages):
        return _latest[0][2]
    vocabulary = Vocabulary(profile)

    @lru_cache(1 << 15)
    def component(name: str) -> Component:
        found = vocabulary.classify(name.partition(".")[0] or name, messages)
        if _CLASS_DATA in name and "::".join(scope(name)).removesuffix(_CLASS_DATA) in messages:
            return Component.MESSAGES
        return found

    _latest[:] = [(profile, messages, (vocabulary, component))]
    return vocabulary, component


@lru_cache(maxsize=1 << 14)
def _enclosing(name: str) -> tuple[str, ...]:
    return tuple(enclosing_functions(name))


@lru_cache(maxsize=4096)
def is_runtime(name: str) -> bool:
    """Whether it is the C or C++ runtime's, or the compiler's."""
    outermost = next(iter(scope(name)), "")
    return outermost in _RUNTIME_NAMESPACES or any(
        p.match(name) for p in (_C_RUNTIME, _THROW_TABLE)
    )
