"""What sharing would put in the host's registries, which accept each name once."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from tfrepair.diagnose.case import Case
from tfrepair.diagnose.crossing import Crossing
from tfrepair.model import Binary, Component, mark
from tfrepair.symbols.entries import Entries

Shared = dict[Binary, dict[Component, Crossing]]
Clash = tuple[str, str]  # a reason, and the way out

REGISTRIES = (Component.PROTOBUF, Component.ABSEIL)
_WITHOUT_FILE = "leave its .proto file out, or give that another path and package"
_WITHOUT_FLAG = "leave that flag out, or rename it"
_ONE_LIBRARY = "move what they both define into one shared library"


def registrations(
    case: Case, shared: Shared
) -> tuple[dict[str, list[Binary]], set[tuple[Binary, str]]]:
    """Return who would have each entry in the host's registries, and the copies that move one."""
    owners: dict[str, list[Binary]] = defaultdict(list)
    moving: set[tuple[Binary, str]] = set()
    for binary in (binary for binary in case.binaries if not binary.executable):
        contents = case.contents[binary]
        for component, entries in zip(
            REGISTRIES, (contents.registered, contents.own_flags), strict=True
        ):
            holders = [
                sibling
                for sibling in case.loader.scopes[binary].siblings
                if component in case.contents[sibling].copies
                and mark("retired", component) not in sibling.marks
            ]
            if holders and component not in shared[binary]:
                continue
            for entry in entries:
                owners[entry].append(binary)
                moving.update((holder, entry) for holder in holders)
    return owners, moving


def double_registrations(case: Case, shared: Shared) -> Iterator[tuple[Binary, Clash]]:
    """Libraries that would add to one of the host's registries what another adds too.

    protobuf aborts on a second file or type of one name, and abseil on a second flag.
    """
    owners, moving = registrations(case, shared)
    if not moving:
        return
    is_hosts, rejected = taken_by_host(case), "which one shared registry would reject"
    of_wheel, of_release = Entries(owners), Entries(case.facts.registered)
    for binary, entry in sorted(moving, key=_files_last):
        if theirs := is_hosts(entry):
            what = entry if entry in theirs else f"{entry}, and that clashes with {theirs[0]}"
            known = f"it registers {what}, which {case.host}'s registry has already"
            yield binary, (known, _WITHOUT_FLAG if entry.startswith("--") else _WITHOUT_FILE)
        elif len(both := [x for met in of_wheel.meeting(entry) for x in owners[met]]) > 1:
            names = " and ".join(owner.file_name for owner in both[:2])
            yield binary, (f"{names} both register {entry}, {rejected}", _way_out(entry))
        elif met := of_release.meeting(entry):
            wheel = case.facts.registered[met[0]]
            yield binary, (f"it and {wheel} both register {entry}, {rejected}", _way_out(entry))


def taken_by_host(case: Case) -> Callable[[str], list[str]]:
    """Return a search for what keeps an entry out of the host's registries."""
    classes = (name.replace("::", ".") for name in case.target.messages)
    return Entries(case.target.index.provenance.registered.union(classes)).meeting


def _way_out(entry: str) -> str:
    """A file that both have is named last, so any other entry is of two different files."""
    if entry.endswith(".proto"):
        return _ONE_LIBRARY
    if entry.startswith("--"):
        return f"{_ONE_LIBRARY}, or rename one flag if the two differ"
    return f"give one of them another {'number' if ' ' in entry else 'name'}"


def _files_last(pair: tuple[Binary, str]) -> tuple[str, bool, str]:
    """The last reason for a library is the one that is given, and a file says most."""
    return pair[0].member, pair[1].endswith(".proto"), pair[1]
