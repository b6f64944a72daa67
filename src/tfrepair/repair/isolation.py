"""Isolation: every reference ends where it would if no other package were in the process."""

from fnmatch import fnmatchcase

from tfrepair.diagnose.case import Draft
from tfrepair.model import NO_NAMES, Binary, Names
from tfrepair.repair.importers import Sources, refuse_unclear, sources_of
from tfrepair.repair.private_names import ByLibrary, bind_privately
from tfrepair.repair.remainders import to_bind


def kept(case: Draft, names: Names) -> Names:
    """Return those of these symbols that the user asked to keep."""
    return frozenset(n for pattern in case.policy.keep for n in names if fnmatchcase(n, pattern))


def isolate(
    case: Draft, chosen: ByLibrary, remainders: dict[Binary, Names], withdrawn: ByLibrary
) -> dict[Binary, Sources]:
    """Plan to isolate the `chosen` exports with their `remainders`, and return who imports them.

    The `withdrawn` ones, which capture others' references, also stop being exported.
    """
    rest = to_bind(case, remainders)
    exports = {}
    for binary in case.binaries:
        share = case.edit_of(binary).share
        names = chosen.get(binary, NO_NAMES) | rest & binary.exports
        left = kept(case, names.intersection(binary.sizes)) if case.policy.keep else NO_NAMES
        exports[binary] = names - (left | share.exported if share else left)
    if not any(exports.values()):
        return {}
    sources = {binary: sources_of(case, binary, exports) for binary in case.binaries}
    refuse_unclear(case, sources, exports)
    visible = NO_NAMES.union(*(found.unclear for found in sources.values()))
    gone = {binary: names - visible - kept(case, names) for binary, names in withdrawn.items()}
    bind_privately(case, exports, {binary: each.taken for binary, each in sources.items()}, gone)
    for binary, found in sources.items():
        case.lenders.setdefault(binary, {}).update(dict.fromkeys(found.lenders))
    return sources
