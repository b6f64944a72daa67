"""Keeping the CycloneDX documents in `.dist-info/sboms` true as libraries go or are renamed."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping
from posixpath import basename
from typing import Any

from tfrepair.facts.libraries import BUNDLED_HASH, LIBRARY_NAME
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.support import limits

# auditwheel names no file. A component's reference ends in the SHA-256 of the path that the
# library was copied from, which is in one of these if a system package provided it.
_FOLDERS = [
    f"{prefix}/{folder}"
    for prefix in ("", "/usr", "/usr/local")
    for folder in ("lib", "lib64", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu")
]
_FILE_NAME = re.compile(r"[\w.+-]+")


def updated_sboms(
    wheel: Wheel, removed: Collection[str], moved: Mapping[str, str]
) -> dict[str, bytes]:
    """Return the new content of each document that changes. `moved` gives members' new names."""
    updated = {}
    renamed = {basename(old): basename(new) for old, new in moved.items()}
    staying = [basename(n) for n in wheel.members if LIBRARY_NAME.search(n) and n not in removed]
    for name, member in wheel.members.items() if removed or moved else ():
        if name.startswith(f"{wheel.dist_info}/sboms/") and member.size <= limits.METADATA_BYTES:
            original = member.read().decode(errors="surrogateescape")
            text = _FILE_NAME.sub(lambda word: renamed.get(word[0], word[0]), original)
            for library in removed:
                text = _without(text, basename(library), staying)
            if text != original:
                updated[name] = text.encode(errors="surrogateescape")
    return updated


def _without(text: str, library: str, staying: list[str]) -> str:
    """A document that is not CycloneDX in JSON comes back as it is."""
    try:
        document = json.loads(text)
        root = document.get("metadata", {}).get("component", {}).get("bom-ref")
        listed = [c for c in document["components"] if root is None or c.get("bom-ref") != root]
        gone = [c for c in listed if _is_file(c, library)] or [
            c
            for c in listed
            if _is_package(c, library) and not any(_is_package(c, other) for other in staying)
        ]
        references = {component.get("bom-ref") for component in gone}
        document["components"] = [c for c in document["components"] if c not in gone]
        if links := document.get("dependencies"):
            links[:] = [link for link in links if link["ref"] not in references]
            for link in (link for link in links if "dependsOn" in link):
                link["dependsOn"] = [ref for ref in link["dependsOn"] if ref not in references]
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return text
    return json.dumps(document) if gone else text


def _is_file(component: dict[str, Any], library: str) -> bool:
    parts = BUNDLED_HASH.sub("", library).split(".")
    names = (".".join(parts[:count]) for count in range(2, len(parts) + 1))  # it may be a link's
    paths = (f"{folder}/{name}".encode(errors="ignore") for name in names for folder in _FOLDERS)
    digests = tuple("#" + hashlib.sha256(path).hexdigest() for path in paths)
    named = library in _FILE_NAME.findall(json.dumps(component))
    return named or component.get("bom-ref", "").endswith(digests)


def _is_package(component: dict[str, Any], library: str) -> bool:
    """Whether the package is named after the library, as libprotobuf32 and protobuf are."""
    stem = BUNDLED_HASH.sub("", library).partition(".")[0].removeprefix("lib").replace("_", "-")
    return bool(re.fullmatch(rf"(?:lib)?{re.escape(stem)}[-\d.]*(?:t64|-libs)?", component["name"]))
