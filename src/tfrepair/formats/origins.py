"""What a library's bytes tell of where it came from: the releases that it embeds, and Bazel."""

import re
from collections.abc import Callable, Sequence

from tfrepair.facts.embedded import BAZEL_PATHS, VERSIONS, VersionNumber, VersionText
from tfrepair.formats import Data
from tfrepair.isa.constants import returned_number
from tfrepair.model.binary import Release

Spans = Sequence[tuple[int, int]]  # of the file, where its strings are


def releases(
    data: Data, strings: Spans, arch: str, code_of: Callable[[str], bytes | None]
) -> tuple[Release, ...]:
    """Return the release of each well-known library that states one.

    `code_of` gives the first bytes of a function, or None if the library does not define it.
    """
    found: dict[str, Release | None] = {}
    for rule in VERSIONS:
        if not found.get(rule.library) and (code := code_of(rule.witness)) is not None:
            found[rule.library] = (
                _stated(rule, data, strings)
                if isinstance(rule, VersionText)
                else _returned(rule, returned_number(arch, code))
            )
    return tuple(filter(None, found.values()))


def _stated(rule: VersionText, data: Data, strings: Spans) -> Release | None:
    search = re.compile(rule.pattern).search
    if not (match := next(filter(None, (search(data, *span) for span in strings)), None)):
        return None
    parts = {key: text.decode() for key, text in match.groupdict().items()}
    return Release(rule.library, parts.get("name", rule.library), parts.get("version"))


def _returned(rule: VersionNumber, number: int | None) -> Release | None:
    if number is None or number < rule.base:
        return None
    rest, patch = divmod(number, rule.base)
    major, minor = divmod(rest, rule.base)
    return Release(rule.library, rule.library, f"{major}.{minor}.{patch}")


def shows_bazel(data: Data, strings: Spans) -> bool:
    """Return whether its strings name a source file by a path that only Bazel gives."""
    return any(data.find(path, *span) >= 0 for path in BAZEL_PATHS for span in strings)
