"""What sharing changes for those that load and unload a library."""

from tfrepair.diagnose.case import Case
from tfrepair.facts.initialisers import adds_file
from tfrepair.facts.protobuf import is_runtime_library
from tfrepair.formats.outlines import declared
from tfrepair.model import NO_NAMES, Binary, refusal
from tfrepair.packages.openings import stem
from tfrepair.repair.registrations import taken_by_host


def keep_loaded(case: Case) -> None:
    """Keep `dlclose` from unloading whatever now uses the host's runtime in place of a copy.

    It may leave a pointer to itself there, which used to go away with the copy.
    """
    shares = {b: share.strong for b in case.binaries if (share := case.edit_of(b).share)}
    for binary in case.binaries if case.format == "elf" else ():
        scope = case.loader.scopes[binary].siblings
        follows = any(not shares[b].isdisjoint(binary.imports) for b in scope if b in shares)
        if not binary.executable and (follows or _gives_up_copy(case, binary)):
            case.edit(binary, keep_loaded=True)


def refuse_imposing(case: Case) -> None:
    """Refuse to bring the host to a module or a program that it would break."""
    for binary in case.binaries:
        if binary.executable or not _gives_up_copy(case, binary):
            continue
        programs = [user for user in case.loader.loaded_by[binary] if user.executable]
        missing = (
            _without_host(case, root, binary) for root in (*_opened(case, binary), *programs)
        )
        clashes = (_clash(case, program, binary) for program in programs)
        for reasons in (missing, clashes):
            if found := next(filter(None, reasons), None):
                case.report(refusal(binary.member, *found))


def _gives_up_copy(case: Case, binary: Binary) -> bool:
    edit = case.edit_of(binary)
    return bool(edit.share) or any(map(is_runtime_library, map(case.rules.key, edit.remove_needed)))


def _opened(case: Case, binary: Binary) -> list[Binary]:
    """Return those that load it, and that Python or a known add-on may load by themselves."""
    openings, borrowed = case.facts.openings, case.facts.borrowed
    named = openings.named if openings.has_foreign_calls else NO_NAMES
    return case.loader.roots(binary) + [
        user
        for user in case.loader.loaded_by[binary]
        if stem(user.member) in named or not user.exports.isdisjoint(borrowed)
    ]


def _without_host(case: Case, root: Binary, library: Binary) -> tuple[str, str] | None:
    scope = case.loader.scopes[root]
    needs_it = scope.of_host or not case.loader.users.isdisjoint(scope.siblings)
    if needs_it or case.host not in case.facts.optional:
        return None
    return (
        f"{root.file_name} works without {case.host}, which a plain install does not bring, and"
        " would no longer load",
        f"require {case.host} outside any extra, or do not link {library.file_name} to what uses"
        f" {case.host}",
    )


def _clash(case: Case, program: Binary, library: Binary) -> tuple[str, str] | None:
    """A program is not edited, so what it adds to the library's registries goes to the host's."""
    share = case.edit_of(library).share
    if not share or not any(map(adds_file, share.strong & program.imports)):
        return None
    files = (d for d in program.descriptors if not d.file.startswith("google/protobuf/"))
    entries = (entry for descriptor in files for entry in (descriptor.file, *declared(descriptor)))
    if not (what := max(filter(taken_by_host(case), entries), key=_is_file, default=None)):
        return None
    return (
        f"{program.file_name} loads it and registers {what}, as {case.host} then would",
        f"leave that out of {program.file_name}, and link it with {case.advice.library}",
    )


def _is_file(entry: str) -> bool:
    return entry.endswith(".proto")
