"""Taking a library out of a CycloneDX document."""

import json
from collections.abc import Sequence
from typing import Any

from tfrepair.packages.wheel.sbom.matching import Item, packages_of


def remove(document: dict[str, Any], library: str, staying: Sequence[str]) -> bool:
    """Return whether it was listed."""
    root = document.get("metadata", {}).get("component", {}).get("bom-ref")
    components = document["components"]
    items = [Item(c.get("bom-ref", ""), c.get("name", ""), json.dumps(c)) for c in components]
    gone = packages_of([item for item in items if item.reference != root], library, staying)
    references = {item.reference for item in gone}
    components[:] = [c for c, item in zip(components, items, strict=True) if item not in gone]
    if links := document.get("dependencies"):
        links[:] = [link for link in links if link["ref"] not in references]
        for link in (link for link in links if "dependsOn" in link):
            link["dependsOn"] = [ref for ref in link["dependsOn"] if ref not in references]
    return bool(gone)
