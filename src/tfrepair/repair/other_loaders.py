"""Those that load a library which now brings the host, and that did without the host so far."""

from tfrepair.diagnose.case import Case
from tfrepair.facts.initialisers import adds_file
from tfrepair.formats.outlines import declared
from tfrepair.model import Binary, refusal
from tfrepair.repair.registrations import taken_by_host


def refuse_imposing(case: Case) -> None:
    """Refuse to bring the host to a module or a program that it would break.

    Links must be planned by now.
    """
    loader = case.loader
    for binary in case.binaries:
        edit = case.edit_of(binary)
        if not (edit.share or edit.remove_needed) or binary.executable:
            continue
        programs = [user for user in loader.loaded_by[binary] if user.executable]
        roots = dict.fromkeys((*loader.roots(binary), *programs))
        missing = (_without_host(case, root) for root in roots)
        clashes = (_clash(case, program, binary) for program in programs)
        for reasons in (missing, clashes):
            if found := next(filter(None, reasons), None):
                case.report(refusal(binary.member, *found))


def _without_host(case: Case, root: Binary) -> tuple[str, str] | None:
    scope = case.loader.scopes[root]
    needs_it = scope.of_host or not case.loader.users.isdisjoint(scope.siblings)
    if needs_it or case.host not in case.facts.optional:
        return None
    return (
        f"{root.file_name} works without {case.host}, which a plain install does not bring, and"
        " would no longer load",
        f"require {case.host} outside any extra, or give {root.file_name} a copy of its own",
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
