"""`Requires-Dist` lines, including those that only pip before 24.1 and uv still install."""

from contextlib import suppress

from packaging.requirements import Requirement

from tfrepair.support.patterns import regex

# A wildcard means nothing after an ordered comparison, and older tools dropped it.
_ORDERED_WILDCARD = regex(r"((?:[<>]=?|~=)\s*[\d.]*\d)\.?\*")
_NAME = regex(r"[A-Za-z0-9][\w.-]*")


def read_requirement(line: str) -> tuple[Requirement | None, str | None]:
    """The requirement, or as much of it as can be read, and its fault if it has one."""
    line = " ".join(line.split())
    with suppress(ValueError):
        return Requirement(line), None
    name, (_, semicolon, marker) = "".join(_NAME.findall(line)[:1]), line.partition(";")
    for reading in (_ORDERED_WILDCARD.sub(r"\1", line), name + semicolon + marker):
        with suppress(ValueError):
            return Requirement(reading), f"Requires-Dist: {line} is read as {reading}"
    return None, f"Requires-Dist: {line} cannot be read"
