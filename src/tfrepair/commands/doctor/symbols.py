"""`doctor --symbol`: who provides a symbol, or what stands in its place."""

import re
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher
from pathlib import Path

from tfrepair.commands.common.document import header, tensorflow_report
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.doctor.examine import pin_advice, repair_advice
from tfrepair.commands.doctor.packages import Environment, Package
from tfrepair.facts.tensorflow import NAMESPACES, library_role
from tfrepair.hosts.index import read_exports
from tfrepair.report.types import Advice, NearMatch, SymbolPlace, SymbolReport
from tfrepair.support.errors import InputError, TfrepairError
from tfrepair.support.progress import Progress
from tfrepair.symbols.names import abseil_releases, cxx_abi, demangle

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


def look_up(text: str, python: Path | None, jobs: int | None, progress: Progress) -> SymbolReport:
    query = _Query(symbol_in(text))
    environment = Environment.open(python, progress)
    target = environment.target
    for path, exports in read_exports(environment.source, target.platform):
        query.offer({"package": str(target), "library": f"tensorflow/{path}"}, list(exports.names))
    needed_by: list[SymbolPlace] = []
    users: dict[str, Package] = {}
    with Workers(jobs) as workers:
        for package, binaries in environment.read(environment.packages(), workers):
            progress(f"reading {package}")
            for binary in () if isinstance(binaries, InputError) else binaries:
                place: SymbolPlace = {"package": str(package), "library": binary.member}
                query.offer(place, binary.exports)
                if query.name in binary.imports:
                    needed_by.append(place)
                    users[package.name] = package
    advice = list(_advice(environment, query, list(users.values())))
    return {
        **header(0 if query.providers else 1),
        "command": "doctor-symbol",
        "environment": str(environment.interpreter.location),
        "tensorflow": tensorflow_report(target),
        "symbol": query.name,
        "demangled": query.readable,
        "providers": query.providers,
        "needed_by": needed_by,
        "near_matches": [] if query.in_tensorflow else query.near_matches(),
        "advice": advice,
    }


def _advice(environment: Environment, query: "_Query", users: list[Package]) -> Iterator[Advice]:
    if query.in_tensorflow:
        library = query.providers[0]["library"].rpartition("/")[2]
        text = f"the library that needs it must link {library}; tfrepair fix adds that dependency"
        yield {"action": "repair", "text": text}
        yield from (repair_advice(environment, package) for package in users[:3])
        return
    yield from (pin_advice(environment, package) for package in users[:3])
    if not query.providers:
        text = f"build the library that needs it against {environment.target}"
        yield {"action": "rebuild", "text": f"{text}, with tf.sysconfig.get_compile_flags()"}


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
            if readable == self.name:  # it was given demangled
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
            abis = cxx_abi([self.name]), cxx_abi([name])
            if all(releases) and releases[0] != releases[1]:
                return 0, f"abseil {releases[1][0]}, where {releases[0][0]} is needed"
            if all(abis) and abis[0] != abis[1]:
                return 0, f"C++ ABI {abis[1]}, where {abis[0]} is needed"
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
