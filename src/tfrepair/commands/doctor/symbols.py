"""`doctor --symbol`: who provides a symbol, or what stands in its place."""

import os
import posixpath
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from difflib import SequenceMatcher

from tfrepair.commands.common.document import header
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.doctor.advice import pin_advice
from tfrepair.commands.doctor.contents import load_package
from tfrepair.commands.doctor.environment import Environment
from tfrepair.facts.tensorflow import NAMESPACES, PACKAGE, library_role
from tfrepair.hosts.index import read_exports
from tfrepair.loader.installation import Installation
from tfrepair.loader.loads import Loads
from tfrepair.packages.installed import Installed
from tfrepair.report.types import Advice, NearMatch, SymbolPlace, SymbolReport
from tfrepair.support.errors import InputError, TfrepairError
from tfrepair.symbols.names import abseil_releases, demangle
from tfrepair.symbols.string_abi import abi_mismatch

# glibc, musl, dyld in its two wordings, and Windows.
_MESSAGES = (
    r"undefined symbol: ([^\s,]+)",
    r"(\S+): symbol not found$",
    r"(?:Symbol not found:|symbol not found in flat namespace) ['(]*_?([^\s')]+)",
    r"procedure entry point (\S+) could not",
)
_NESTED = re.compile(r"<[^<>]*>|\[abi:\w+\]")
_INLINE_NAMESPACE = re.compile(r"lts_[\d_]+|__cxx11|__1")
_MOST_MATCHES = 5


def symbol_in(text: str) -> str:
    """The name alone, without its version or the underscore that Mach-O adds."""
    text = text.strip()
    found = (re.search(pattern, text, re.MULTILINE) for pattern in _MESSAGES)
    name = next((match[1] for match in found if match), text).strip("'\"`")
    if not name:
        raise TfrepairError("--symbol needs a name, or the loader's message")
    if not name.startswith("?"):
        name = name.partition("@")[0]
    return name[1:] if name.startswith("__Z") else name


def look_up(name: str, environment: Environment, jobs: int | None) -> SymbolReport:
    query, source = _Query(name), environment.source
    for path, exports in read_exports(source, environment.platform) if source else ():
        release = " ".join(source.distribution()) if source else ""
        query.offer({"package": release, "library": f"{PACKAGE}/{path}"}, list(exports.names))
    needed_by: list[SymbolPlace] = []
    users: dict[Installed, None] = {}
    with Workers(jobs) as workers:
        installation = environment.read(workers)
        for package in installation.packages:
            if not package.libraries or package.is_tensorflow:
                continue
            environment.progress(f"searching {package}")
            with suppress(InputError):
                for binary in load_package(package, environment.platform, workers).all_binaries():
                    place: SymbolPlace = {"package": str(package), "library": binary.member}
                    query.offer(place, binary.exports)
                    if query.name in binary.imports:
                        needed_by.append(place)
                        users[package] = None
    matches = [] if query.in_tensorflow else query.near_matches()
    return {
        **header(0 if query.providers else 1),
        "command": "doctor-symbol",
        "environment": str(environment.interpreter.location),
        "tensorflow": environment.tensorflow_report(),
        "symbol": query.name,
        "demangled": query.readable,
        "providers": query.providers,
        "needed_by": needed_by,
        "near_matches": matches,
        "advice": list(_replaced(installation, list(users), query.providers))
        or list(_advice(environment, query, list(users), matches)),
    }


def _replaced(
    installation: Installation, users: list[Installed], providers: list[SymbolPlace]
) -> Iterator[Advice]:
    """Yield each file that the loader takes in place of a library that has the symbol."""
    libraries = (library for own in installation.of.values() for library in own)
    meant = [x for x in libraries if {"package": str(x.package), "library": x.member} in providers]
    loads = Loads(installation) if users and meant else None
    for process in (loads.alone[user] for user in users if loads and user in loads.alone):
        for library in meant:
            if (taken := process.names.get(library.name, library)) not in meant:
                folder = posixpath.dirname(taken.path)
                text = f"the loader takes {taken.path} in place of {library}"
                is_listed = folder in map(os.path.realpath, installation.library_path)
                text += f"; take {folder} out of LD_LIBRARY_PATH" * is_listed
                yield {"action": "search-path", "text": text}


def _advice(
    environment: Environment, query: "_Query", users: list[Installed], matches: list[NearMatch]
) -> Iterator[Advice]:
    if query.in_tensorflow:
        library = query.providers[0]["library"].rpartition("/")[2]
        text = f"the library that needs it must link {library}"
        text += "; tfrepair doctor shows whether that dependency can be added" * bool(users)
        yield {"action": "repair", "text": text}
        return
    if query.providers:
        text = f"the library that needs it may get another {query.providers[0]['library']}"
        yield {"action": "repair", "text": f"{text} than this; tfrepair doctor finds such clashes"}
        return
    if environment.source:
        yield from (pin_advice(environment, package) for package in users[:3])
    if matches and (abi := abi_mismatch(query.name, matches[0]["symbol"])):
        text = f"compile the library that needs it with {abi.flag}, as {matches[0]['package']} was"
        yield {"action": "rebuild", "text": text}
    elif environment.source:
        text = (
            f"build the library that needs it against {' '.join(environment.source.distribution())}"
        )
        yield {"action": "rebuild", "text": f"{text}, with tf.sysconfig.get_compile_flags()"}
    elif matches:
        text = f"build the library that needs it against {matches[0]['package']}"
        yield {"action": "rebuild", "text": text}


def _path(readable: str) -> list[str]:
    """`["absl", "Mutex", "Lock"]`: no return type, parameters, template arguments or release."""
    while (shorter := _NESTED.sub("", readable)) != readable:
        readable = shorter
    words = readable.partition("(")[0].split() or [""]
    qualified = next((word for word in reversed(words) if "::" in word), words[-1])
    return [
        part for part in qualified.lstrip("*&").split("::") if not _INLINE_NAMESPACE.fullmatch(part)
    ] or [""]


class _Query:
    """Works on demangled text, so it is the same for every compiler's mangling."""

    def __init__(self, name: str) -> None:
        self.name, self.readable = name, demangle(name)
        self._path = _path(self.readable)
        # A near match shares the innermost name, or the class: both appear plainly when mangled.
        self._words = [
            word for part in self._path[1:][-2:] or self._path for word in re.findall(r"\w+", part)
        ]
        self.providers: list[SymbolPlace] = []
        self._near: dict[str, tuple[int, NearMatch]] = {}

    @property
    def in_tensorflow(self) -> bool:
        return any(library_role(place["library"]) for place in self.providers[:1])

    def offer(self, place: SymbolPlace, names: Collection[str]) -> None:
        provides = self.name in names
        for name in {name for word in self._words for name in names if word in name} - {self.name}:
            readable = demangle(name)
            if readable == self.name:  # it was given demangled, which tells no ABI
                provides = True
            elif name not in self._near and (found := self._difference(name, readable)):
                match: NearMatch = {
                    **place,
                    "symbol": name,
                    "demangled": readable,
                    "difference": found[1],
                }
                self._near[name] = found[0], match
        if provides:
            self.providers.append(place)

    def _difference(self, name: str, readable: str) -> tuple[int, str] | None:
        """How far off another symbol is, and in what way."""
        ours, theirs = self._path, _path(readable)
        if theirs == ours:
            releases = abseil_releases([self.name]), abseil_releases([name])
            if all(releases) and releases[0] != releases[1]:
                return 0, f"abseil {releases[1][0]}, where {releases[0][0]} is needed"
            if abi := abi_mismatch(self.name, name):
                return 0, f"C++ ABI {abi.offered}, where {abi.needed} is needed"
            return 1, "another signature"
        if NAMESPACES.issuperset((ours[0], theirs[0])) and theirs[1:] == ours[1:]:
            return 2, f"in namespace {theirs[0]}, not {ours[0]}"
        if len(ours) > 2 and theirs[:-1] == ours[:-1]:
            return 3, f"{'::'.join(ours[:-1])} is there, but without this member"
        if len(ours) == 1 == len(theirs):
            return 3, "a similar name"
        return None

    def near_matches(self) -> list[NearMatch]:
        """Only those of the nearest kind."""
        best = min((distance for distance, _ in self._near.values()), default=0)
        matches = {m["demangled"]: m for _, (d, m) in sorted(self._near.items()) if d == best}

        def unlike(text: str) -> tuple[float, str]:
            return -SequenceMatcher(None, self.readable, text).quick_ratio(), text

        return [matches[text] for text in sorted(matches, key=unlike)[:_MOST_MATCHES]]
