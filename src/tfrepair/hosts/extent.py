"""The part of a distribution that one package meets, as a target.

A distribution may hold hundreds of libraries. Those that are neither loaded with the package's nor
global cannot answer its references, so they are left out.
"""

from __future__ import annotations

import posixpath
from collections.abc import Collection, Iterable
from dataclasses import replace

from tfrepair.facts.libraries import OF_THE_MACHINE, library_stem, unhashed
from tfrepair.facts.profiles import Profile
from tfrepair.hosts.cache import load_index
from tfrepair.hosts.distribution import Distribution, is_module
from tfrepair.hosts.index import Index, Library
from tfrepair.hosts.needs import Needs
from tfrepair.hosts.target import Target, by_name, file_key
from tfrepair.model import Names, Platform
from tfrepair.support.patterns import regex
from tfrepair.support.progress import Progress
from tfrepair.symbols.components import is_common_namespace
from tfrepair.symbols.names import scope

_ORIGIN = regex(r"\$ORIGIN|\$\{ORIGIN\}|@loader_path")


def target_for(
    source: Distribution,
    profile: Profile,
    needs: Needs,
    symbols: Names,
    platform: Platform,
    progress: Progress,
) -> Target:
    """`symbols` are imports that no library which the package links can account for."""
    index = load_index(source, platform, progress)
    named = by_name(index.libraries, platform)
    asked = sorted(needs.linked | needs.bundled | set(filter(profile.role, needs.held)))
    linked = [*filter(None, (named.get(name) or named.get(unhashed(name)) for name in asked))]
    linked = _closure(linked, named, platform)
    paths = [library.path for library in linked] or source.libraries
    module = profile.module or source.module_of(next(iter(paths), ""))  # a release may have none
    lent = _closure(_opened_globally(source, profile, module, named.values()), named, platform)
    offered = (x for x in named.values() if not is_module(x.path))
    providers = _providers(index.only([*dict.fromkeys((*linked, *lent, *offered))]), symbols)
    libraries = _closure([*lent, *linked, *providers], named, platform)
    libraries = libraries or [x for x in dict.fromkeys(named.values()) if profile.role(x.path)]
    is_global = platform.format == "elf" and bool(lent) and len(lent) == len(libraries)
    outer = _outer_folders(libraries, index)
    missing = {file_key(name, platform) for x in libraries for name in x.needed} - named.keys()
    return Target(
        *(*source.distribution(), platform, source.location, ""),
        is_global,
        source.protobuf_version(),
        index.only(libraries),
        replace(_with_vocabulary(profile, index, needs), module=module),
        root=source.root,
        global_paths=frozenset(library.path for library in lent if platform.format == "elf"),
        sought=symbols,
        passed_on=frozenset(name for name in missing if outer and not OF_THE_MACHINE.match(name)),
        outer_folders=outer,
        variants={} if profile.is_known else _variants(index),
    )


def _variants(index: Index) -> dict[str, tuple[str, ...]]:
    folders: dict[str, tuple[str, ...]] = {}
    for library in index.libraries:
        folder, name = posixpath.split(library.path)
        folders[name] = (*folders.get(name, ()), folder or ".")
    return {name: found for name, found in folders.items() if len(found) > 1}


def _closure(
    roots: Iterable[Library], named: dict[str, Library], platform: Platform
) -> list[Library]:
    """Return these and all that they load, each after what it links."""
    done: dict[Library, None] = {}
    begun: set[Library] = set()
    stack = [*roots][::-1]
    while stack:
        if stack[-1] in begun:
            done.setdefault(stack.pop())
        else:
            begun.add(stack[-1])
            links = (named.get(file_key(name, platform)) for name in stack[-1].needed)
            stack += [library for library in links if library and library not in begun]
    return [*done]


def _opened_globally(
    source: Distribution, profile: Profile, module: str, libraries: Collection[Library]
) -> list[Library]:
    if profile.global_if and source.file(f"{module}/{profile.global_if}"):
        return [library for library in libraries if profile.role(library.path)]
    if profile.global_libraries:
        return [x for x in libraries if library_stem(x.path) in profile.global_libraries]
    paths = source.opened_globally(module)
    return [library for library in libraries if library.path in paths]


def _providers(index: Index, symbols: Names) -> list[Library]:
    rows = index.rows[index.locate(sorted(symbols))[1]]
    return [index.libraries[number] for number in sorted(set(rows["library"].tolist()))]


def _outer_folders(libraries: Iterable[Library], index: Index) -> tuple[str, ...]:
    """Return the folders of other distributions to which these libraries' rpaths lead."""
    tops = {"..", ".", *(library.path.partition("/")[0] for library in index.libraries)}
    folders = (
        posixpath.normpath(f"./{posixpath.dirname(library.path)}/{rpath[origin.end() :]}")
        for library in libraries
        for rpath in library.rpaths
        if (origin := _ORIGIN.match(rpath))
    )
    return tuple(dict.fromkeys(f for f in folders if f.partition("/")[0] not in tops))


def _with_vocabulary(profile: Profile, index: Index, needs: Needs) -> Profile:
    """Return the profile with what it leaves open.

    A namespace is the host's interface if the host defines things in it, and the package asks for
    things in it. Any other may be that of a library which both embed.
    """
    asked = {parts[0] for parts in map(scope, needs.imports) if len(parts) > 1}
    used = sorted(asked.intersection(index.namespaces))
    of_messages = sorted({name.partition("::")[0] for name in index.messages if "::" in name})
    return replace(
        profile,
        namespaces=profile.namespaces or _own(used),
        other_namespaces=profile.other_namespaces or _own(of_messages),
        protos=profile.protos or tuple(f for f in index.outlines if not f.startswith("google/")),
    )


def _own(namespaces: Iterable[str]) -> tuple[str, ...]:
    return tuple(name for name in namespaces if not is_common_namespace(name))
