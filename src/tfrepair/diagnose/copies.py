"""Finding what a library embeds, by comparing its definitions with the host's exports."""

from functools import lru_cache
from typing import NamedTuple

from tfrepair.facts import protobuf
from tfrepair.facts.initialisers import adds_file
from tfrepair.formats.outlines import declared
from tfrepair.hosts.catalog import Catalog
from tfrepair.model import NO_NAMES, Binary, Component, Copy, Names
from tfrepair.model.binary import Release
from tfrepair.symbols.components import (
    FLAG,
    REGISTERED_PREFIXES,
    flag_names,
    message_classes,
    proto_file,
    protobuf_generation,
)
from tfrepair.symbols.libraries import libraries_of
from tfrepair.symbols.names import abseil_releases, cxx_abi, enclosing_functions

_RUNTIME_CLASSES = frozenset(("google::protobuf::MessageLite", "google::protobuf::Message"))
_RUNTIME_FILES = "google/protobuf/"
_OWN = (*REGISTERED_PREFIXES, *(f"?{prefix}" for prefix in REGISTERED_PREFIXES))


class Contents(NamedTuple):
    """One library as it stands to one host."""

    exported: dict[Component, Names]  # duplicates, inline functions and templates included
    hidden: dict[Component, Names]
    copies: dict[Component, Copy]  # where some of them come from no header
    own_messages: bool
    own_protos: Names
    own_flags: Names  # as options, such as --verbose
    own_types: Names  # the full names that `own_protos` declare

    @property
    def registered(self) -> Names:
        """What it adds to protobuf's registry, which aborts on a second entry of one name."""
        return self.own_protos | self.own_types


def _own_names(binary: Binary) -> Names:
    """The variables that stand for a message, a .proto file or a flag."""
    return frozenset(
        name
        for name in binary.sizes
        if "_default_instance_" in name or FLAG in name or name.startswith(_OWN)
    )


def survey(binary: Binary, catalog: Catalog) -> Contents:
    """Return what a library embeds of the target, and what it registers of its own."""
    exported = catalog.duplicates(binary.exports)
    hidden = catalog.duplicates(binary.hidden)
    # A function's static variables are local symbols, which the host does not export.
    with_statics = {
        function
        for name in binary.state
        if name.startswith("_ZZ")
        for function in enclosing_functions(name)
    }
    copies: dict[Component, Copy] = {}
    for component in Component:
        strong = catalog.one(catalog.strong(exported[component] - binary.weak | hidden[component]))
        state = strong & binary.state
        # Constants can be inline on one side only, so they alone are no sign of a copy.
        if component is Component.RUNTIME or not (state or strong.difference(binary.sizes)):
            continue
        copies[component] = Copy(
            component,
            exported[component],
            hidden[component],
            strong,
            has_state=bool(state) or not strong.isdisjoint(with_statics),
            version=(version := _version(binary, component, strong)),
            libraries=_libraries(binary, catalog, component, strong, version),
        )
    for component in _traced(binary, catalog):
        traced = Copy(component, NO_NAMES, NO_NAMES, NO_NAMES, has_state=True, by_strings=True)
        libraries = _libraries(binary, catalog, component, NO_NAMES, None)
        copies.setdefault(component, traced._replace(libraries=libraries))

    candidates = frozenset(
        n for n in _own_names(binary) if n in binary.exports or n in binary.hidden
    )
    own = candidates - catalog.provided(candidates)
    protos = frozenset(filter(None, map(proto_file, own)))
    protos = frozenset(name for name in protos if not name.startswith(_RUNTIME_FILES))
    protos |= _without_tables(binary, catalog)
    flags = flag_names(own)
    classes = message_classes(own)
    types = _declared(binary, protos, classes) if protos else NO_NAMES
    return Contents(exported, hidden, copies, bool(protos or classes), protos, flags, types)


def _without_tables(binary: Binary, catalog: Catalog) -> Names:
    """Its own files whose tables have lost their names, by the descriptors that it embeds."""
    if not binary.stripped or not binary.descriptors:
        return NO_NAMES
    # Without a use of the C++ runtime's registry they are data, or another runtime's.
    if not (binary.protobuf_registry or any(map(adds_file, binary.imports | binary.exports))):
        return NO_NAMES
    files = {d.file for d in binary.descriptors if not d.file.startswith(_RUNTIME_FILES)}
    files.difference_update(map(proto_file, binary.sizes))
    return frozenset(files.difference(catalog.target.index.outlines) if files else ())


def _declared(binary: Binary, protos: Names, classes: Names) -> Names:
    """By their descriptors. Where one cannot be read, a class has the name of its message."""
    descriptors = [d for d in binary.descriptors if d.file in protos]
    names = NO_NAMES.union(*map(declared, descriptors))
    if protos.issubset(descriptor.file for descriptor in descriptors):
        return names
    return names.union(name.replace("::", ".") for name in classes)


def _traced(binary: Binary, catalog: Catalog) -> list[Component]:
    """The copies that a stripped library's text gives away."""
    found = []
    if binary.protobuf_strings or not binary.type_names.isdisjoint(_RUNTIME_CLASSES):
        found.append(Component.PROTOBUF)
    messages = binary.type_names & catalog.target.messages
    if any(name.partition("::")[0] in catalog.target.vocabulary.namespaces for name in messages):
        found.append(Component.MESSAGES)
    # What an earlier repair turned into imports left its text behind.
    imported = catalog.duplicates(binary.imports | binary.optional_imports) if found else {}
    return [
        component
        for component in found
        if not any(name.startswith("_ZTS") for name in imported[component])
    ]


@lru_cache(maxsize=32)
def build_of(*sets: Names, whole: bool = True) -> tuple[list[str], str | None, str | None]:
    """Return the abseil releases, C++ ABI and protobuf generation that these names show."""
    text = ["\n".join(names) for names in sets]
    return abseil_releases(text), cxx_abi(text), protobuf_generation(text, whole=whole)


def _libraries(
    binary: Binary, catalog: Catalog, component: Component, strong: Names, version: str | None
) -> tuple[Release, ...]:
    if component is not Component.OTHER:
        return (Release(component.value, catalog.target.label(component), version),)
    stated = {release.library: release for release in binary.releases}
    return tuple(stated.get(name, Release(name, name, None)) for name in libraries_of(strong))


def _version(binary: Binary, component: Component, strong: Names) -> str | None:
    if component is Component.ABSEIL:
        return ", ".join(build_of(strong)[0]) or None
    if component is not Component.PROTOBUF:
        return None
    if len(named := protobuf.minors_of_library(binary.name or "")) == 1:
        return protobuf.release_name(min(named))
    if binary.protobuf_landmarks and (minors := protobuf.minors_with(binary.protobuf_landmarks)):
        return protobuf.describe(minors)
    # What tells a runtime from the host's is not among the names that the two have in common.
    return build_of(strong, whole=False)[2] or protobuf_generation(binary.exports - binary.weak)
