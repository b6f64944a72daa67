"""Asking the loader model whether an edit moved any reference that it should not."""

from collections.abc import Iterator, Mapping, Sequence

from tfrepair.diagnose.case import Diagnosis
from tfrepair.loader.layout import PackageFiles
from tfrepair.loader.moves import Move, changed_names, moves_by_edit
from tfrepair.loader.process import Load, Rules, SharedObject, bind
from tfrepair.model import NO_NAMES, Finding, refusal
from tfrepair.symbols.names import examples


def unmeant_moves(
    rules: Rules,
    before: Mapping[str, SharedObject],
    after: Sequence[SharedObject],
    plan: Diagnosis,
    *,
    globally: bool,
) -> Iterator[Finding]:
    """Yield a refusal if, with no other package there, some reference gets another definition.

    Each library is opened by itself. With `globally`, each isolated one is also made global ahead
    of the rest. `before` is by member.
    """
    later = {library.path: library for library in after}
    kept = {m: x for m, x in before.items() if m in plan.edits and x.path in later}
    changed = changed_names((library, later[library.path]) for library in kept.values())
    roots = [x for x in before.values() if x.path in later and not later[x.path].linkage.is_stub]
    orders = [[Load(root)] for root in roots]
    for member, library in kept.items() if globally else ():
        if plan.edits[member].alias or plan.edits[member].protect:
            orders.append(
                [Load(library, True), *(Load(x) for x in roots if not x.linkage.executable)]
            )
    old_files, new_files = PackageFiles(rules, before.values()), PackageFiles(rules, after)
    shares = [edit.share for edit in plan.edits.values() if edit.share]
    shared = NO_NAMES.union(*(share.exported | share.hidden for share in shares))
    members = {library: member for member, library in before.items()}
    for loads in orders:
        old = bind(rules, old_files, loads)
        new = bind(rules, new_files, [Load(later[x.library.path], x.is_global) for x in loads])
        for move in moves_by_edit(old, new, changed):
            edits = [plan.edits.get(members[each]) for each in (move.user, move.old) if each]
            if any(edit and (edit.remove or edit.remove_needed) for edit in edits):
                continue
            names = frozenset(_telling(move)) - shared
            if not move.new and edits[-1]:  # the system's libstdc++ has these, and is not in view
                names -= edits[-1].withdrawn(names) & plan.from_runtime
            if names and not (len(loads) > 1 and edits[-1] and edits[-1].withdrawn(names)):
                now = move.new.file_name if move.new else "nothing"
                reason = f"{examples(names)} would then come from {now}, and not as it does now"
                yield refusal(members[move.user], reason, "link it with the library that it means")
                return


def _telling(move: Move[SharedObject]) -> list[str]:
    """What got nothing loses nothing, and one build's inline functions are all the same."""
    if not move.old:
        return []
    return move.user.linkage.names(move.rows[~move.are_inline])
