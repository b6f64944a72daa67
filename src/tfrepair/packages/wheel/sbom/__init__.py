"""Keeping the documents in `.dist-info/sboms` true as libraries are removed."""

import json
from collections.abc import Collection
from contextlib import suppress
from posixpath import basename

from tfrepair.facts.libraries import LIBRARY_NAME
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.packages.wheel.sbom import cyclonedx, spdx
from tfrepair.support import limits

# By the property that tells each kind of JSON document.
_REMOVERS = {
    "components": cyclonedx.remove,
    "spdxVersion": spdx.remove_from_2,
    "@graph": spdx.remove_from_3,
}


def updated_sboms(wheel: Wheel, removed: Collection[str]) -> dict[str, bytes]:
    """Return the new content of each document that changes."""
    updated = {}
    staying = [basename(n) for n in wheel.members if LIBRARY_NAME.search(n) and n not in removed]
    for name, member in wheel.members.items() if removed else ():
        if name.startswith(f"{wheel.dist_info}/sboms/") and member.size <= limits.METADATA_BYTES:
            text = original = member.read().decode(errors="surrogateescape")
            for library in removed:
                text = _without(text, basename(library), staying)
            if text != original:
                updated[name] = text.encode(errors="surrogateescape")
    return updated


def _without(text: str, library: str, staying: list[str]) -> str:
    """A document of another kind, or one that breaks its own rules, comes back as it is."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if not text.lstrip("\ufeff \t\r\n").startswith("{"):
            return spdx.without_in_tags(text, library, staying) if "SPDXVersion:" in text else text
        document = json.loads(text.removeprefix("\ufeff"))
        for key, remove in _REMOVERS.items():
            if key in document and remove(document, library, staying):
                return json.dumps(document)
    return text
