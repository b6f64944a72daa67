"""The link plan: which of the host's libraries each library depends on, and for which imports."""

import posixpath
from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.compatibility import cause_of_absence, mismatch
from tfrepair.diagnose.imports import check_imports
from tfrepair.facts.libraries import is_bundled
from tfrepair.hosts.index import Library
from tfrepair.model import NO_NAMES, Binary, Finding, Severity
from tfrepair.support.words import listed


def plan_links(case: Case) -> None:
    """Plan each library's dependencies, so that every import from the host resolves.

    Sharing must be planned by now, because it makes new imports.
    """
    loader = case.loader
    for binary in case.binaries:
        renamed = _renamed(case, binary)
        unlinked = check_imports(case, binary)
        rebind = case.edit_of(binary).rebind  # it can be large, so it is seldom copied
        for library, names in unlinked.items():
            rebind = {**rebind, **dict.fromkeys(names, loader.dependency_on(library))}
        replaced = renamed | _vacated(case, binary, rebind)
        added = _added(case, binary, unlinked, rebind, replaced)
        added += _stranded(case, binary, added)
        case.edit(binary, rebind=rebind, replace_needed=replaced, add_needed=added)


def _renamed(case: Case, binary: Binary) -> dict[str, str]:
    """Report each listed dependency that misnames the host's library, and return the cures."""
    loader, renamed = case.loader, {}
    for dependency in binary.needed if case.rules.lists_dependencies else ():
        if not loader.claims(dependency) or loader.sibling(binary, dependency):
            continue
        library = case.target.library_for(dependency)
        if library is None:
            message = f"It fails to load: it needs {dependency}, which {case.target} does not have."
            if is_bundled(dependency):
                message = (
                    f"It was built for another {case.host}: {case.target} has no {dependency}."
                )
            case.report(
                mismatch(
                    case,
                    binary,
                    message,
                    NO_NAMES,
                    cause_of_absence(case, binary, NO_NAMES, dependency),
                )
            )
        elif (name := loader.dependency_on(library)) != dependency:
            renamed[dependency] = name
    # Such a dependency is found by its path, or is met by a library that is loaded already.
    libraries, means = case.target.index.libraries, case.target.profile.link_with
    paths, sonames = set(map(case.target.place, libraries)), {x.name for x in libraries}
    works = all(loader.rpath_folder(binary, d) in paths or d in sonames for d in renamed)
    for dependency, name in list(renamed.items()):
        finding = Finding(
            "missing-dependency",
            Severity.WARNING if works else Severity.ERROR,
            binary.member,
            f"It {'can fail' if works else 'fails'} to load: it links {case.host} as"
            f" {dependency}, and the installed library is {name}.",
            repair="link the installed library",
            at_source=f"link with {means or 'the installed one'}, and do not bundle {case.host}",
        )
        if dependency in sonames and is_bundled(name):
            # Its hash differs in each build of the host, whose import provides the soname.
            advice = f"import {case.host} before this library is loaded"
            finding = finding._replace(repair=None, at_source=advice)
        if not (case.report(finding) and finding.repair):
            del renamed[dependency]
    return renamed


def _vacated(case: Case, binary: Binary, rebind: Mapping[str, str]) -> dict[str, str]:
    """Return the dependencies that end with their last import, each with its main successor."""
    destinations: dict[str, Counter[str | None]] = {}
    for name in () if case.rules.lists_dependencies else sorted(binary.imports):
        destinations.setdefault(binary.qualifiers[name], Counter())[rebind.get(name)] += 1
    return {
        dependency: str(counts.most_common(1)[0][0])
        for dependency, counts in destinations.items()
        if None not in counts
    }


def _added(
    case: Case,
    binary: Binary,
    unlinked: Collection[Library],
    rebind: Mapping[str, str],
    replaced: Mapping[str, str],
) -> tuple[str, ...]:
    """Return the dependencies that the library lacks for the imports that it will have."""
    loader, target = case.loader, case.target
    if not case.rules.lists_dependencies:  # exactly those that its imports name
        have = {replaced.get(dependency, dependency) for dependency in binary.needed}
        return tuple(sorted(set(rebind.values()) - have))
    edit = case.edit_of(binary)
    shares = edit.share is not None or bool(edit.remove_needed)
    wanted = [
        *unlinked,
        *(case.catalog.providers(rebind) if shares or case.rules.two_level else ()),
    ]
    if (wanted or shares) and target.is_tensorflow:
        # The framework is what `tf.sysconfig.get_link_flags()` names, and the others need it.
        wanted.insert(0, target.index.libraries[0])
    linked = {
        target.library_for(name) for name in binary.needed if not loader.sibling(binary, name)
    }
    return tuple(loader.dependency_on(item) for item in dict.fromkeys(wanted) if item not in linked)


def _stranded(case: Case, binary: Binary, added: Sequence[str]) -> tuple[str, ...]:
    """Return what the host's libraries link and cannot find, since its import preloads that.

    The loader maps all of a library's own dependencies first, and then knows them by name.
    """
    loader, target = case.loader, case.target
    if target.is_tensorflow or case.format != "elf":
        return ()
    outside = (name for name in (*binary.needed, *added) if not loader.sibling(binary, name))
    loaded = [*filter(None, map(target.library_for, outside))]
    names: list[str] = []
    for user in loaded:
        folders = {case.rules.expand(rpath, f"/{user.path}") for rpath in user.rpaths}
        for library in (each for each in target.links_of(user) if each not in loaded):
            loaded.append(library)
            if posixpath.dirname(posixpath.normpath(f"/{library.path}")) not in folders:
                names.append(loader.dependency_on(library))
    finding = Finding(
        "missing-dependency",
        Severity.WARNING,
        binary.member,
        f"It fails to load unless {case.host} is imported first: {case.host}'s libraries have no"
        f" path to {listed(names)}.",
        repair="link the installed library",
        at_source=f"import {case.host} before this library is loaded",
    )
    return tuple(names) if names and case.report(finding) else ()
