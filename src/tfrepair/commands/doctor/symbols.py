"""`doctor --symbol`: who provides a symbol, or what stands in its place."""

import os
import posixpath
from collections.abc import Collection, Iterator
from contextlib import suppress
from difflib import SequenceMatcher

from tfrepair.commands.common.document import header
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.doctor.advice import pin_advice
from tfrepair.commands.doctor.contents import load_package
from tfrepair.commands.doctor.environment import Environment
from tfrepair.diagnose.failures.messages import complaints_in, plain
from tfrepair.diagnose.failures.near_names import SAME, Wanted
from tfrepair.diagnose.failures.pins import pin
from tfrepair.facts.tensorflow import C_API_PREFIXES, NAMESPACES, PACKAGE, library_role
from tfrepair.hosts.index import read_exports
from tfrepair.loader.installation import Installation
from tfrepair.loader.loads import Loads
from tfrepair.packages.installed import Installed
from tfrepair.report.types import Advice, NearMatch, SymbolPlace, SymbolReport
from tfrepair.support.errors import InputError, TfrepairError
from tfrepair.support.patterns import regex
from tfrepair.symbols.string_abi import abi_mismatch

_MOST_MATCHES = 5
# A name as a compiler mangles it, or as C++ spells it.
_NAME = regex(r"(?s:_?_Z.*)|[\w.$?@]+|(?!.*: ).*(?:\w::[\w~]|\w\(.*\)).*|[\w ]+ for \w+")


def symbol_in(text: str) -> str | None:
    """Return the name alone, without its version or the underscore that Mach-O adds."""
    if not (text := plain(text).strip().strip("'\"`")):
        raise TfrepairError("--symbol needs a name, or the loader's message")
    name = next((c.name for c in complaints_in(text) if c.kind == "symbol"), None)
    if not (name := name or (text if _NAME.fullmatch(text) else None)):
        return None
    if not name.startswith("?"):
        name = name.partition("@")[0]
    return name[1:] if name.startswith("__Z") else name


def look_up(name: str, environment: Environment, jobs: int | None) -> SymbolReport:
    query, source = _Query(name), environment.source
    for path, exports in read_exports(source, environment.platform) if source else ():
        release = " ".join(source.distribution()) if source else ""
        query.offer({"package": release, "library": f"{PACKAGE}/{path}"}, list(exports.names))
    needed_by: list[SymbolPlace] = []
    users: dict[Installed, bool] = {}  # whether it links TensorFlow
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
                        users[package] = any(map(library_role, binary.needed))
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
        or list(_advice(environment, installation, query, users, matches)),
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
    environment: Environment,
    installation: Installation,
    query: "_Query",
    users: dict[Installed, bool],
    matches: list[NearMatch],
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
    nearest = next(
        (p for p in installation.packages for m in matches[:1] if m["package"] == str(p)), None
    )
    is_its_name = query.namespace in NAMESPACES or query.name.startswith(C_API_PREFIXES)
    if matches and not is_its_name:
        source = environment.source if matches[0]["library"].startswith(f"{PACKAGE}/") else None
    else:
        source = environment.source if is_its_name or any(users.values()) else None
    for package in list(users)[:3]:
        if source:
            yield pin_advice(environment, package)
        elif nearest and nearest is not package:
            for action, text in pin(installation, package, nearest):
                yield {"action": action, "text": text}
    if matches and (abi := abi_mismatch(query.name, matches[0]["symbol"])):
        text = f"compile the library that needs it with {abi.flag}, as {matches[0]['package']} was"
        yield {"action": "rebuild", "text": text}
    elif source:
        text = f"build the library that needs it against {' '.join(source.distribution())}"
        yield {"action": "rebuild", "text": f"{text}, with tf.sysconfig.get_compile_flags()"}
    elif matches:
        text = f"build the library that needs it against {matches[0]['package']}"
        yield {"action": "rebuild", "text": text}


class _Query:
    def __init__(self, name: str) -> None:
        self._wanted = Wanted(name)
        self.name, self.readable = name, self._wanted.readable
        self.namespace = self._wanted.path[0]
        self.providers: list[SymbolPlace] = []
        self._near: dict[str, tuple[int, NearMatch]] = {}

    @property
    def in_tensorflow(self) -> bool:
        return any(library_role(place["library"]) for place in self.providers[:1])

    def offer(self, place: SymbolPlace, names: Collection[str]) -> None:
        provides = self.name in names
        for distance, name, readable, difference in self._wanted.among(names):
            provides |= distance == SAME
            if distance != SAME and name not in self._near:
                match: NearMatch = {
                    **place,
                    "symbol": name,
                    "demangled": readable,
                    "difference": difference,
                }
                self._near[name] = distance, match
        if provides:
            self.providers.append(place)

    def near_matches(self) -> list[NearMatch]:
        """Only those of the nearest kind."""
        best = min((distance for distance, _ in self._near.values()), default=0)
        matches = {m["demangled"]: m for _, (d, m) in sorted(self._near.items()) if d == best}

        def unlike(text: str) -> tuple[float, str]:
            return -SequenceMatcher(None, self.readable, text).quick_ratio(), text

        return [matches[text] for text in sorted(matches, key=unlike)[:_MOST_MATCHES]]
