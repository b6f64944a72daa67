"""Taking a library out of an SPDX document: version 2 as JSON or tag-value, or 3 as JSON-LD.

Its file goes, with the package that it came from, its snippets, and every mention of those.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from posixpath import basename
from typing import Any

from tfrepair.packages.wheel.sbom.matching import Item, packages_of
from tfrepair.support.patterns import regex

# The properties without whose subject an element says nothing.
_SUBJECTS = ("spdxElementId", "relatedSpdxElement", "snippetFromFile")
_SUBJECTS_3 = ("from", "to", "subject", "software_snippetFromFile")
_FIELD = regex(r"^(\w+):[ \t]*(<text>(?s:.*?)</text>|[^\r\n]*)[^\n]*\n*", re.MULTILINE)
_OPENING = ("PackageName", "FileName", "SnippetSPDXID", "LicenseID", "Relationship", "Annotator")


def _of_library(
    files: Iterable[Item],
    packages: Iterable[Item],
    roots: Collection[str],
    library: str,
    staying: Sequence[str],
) -> set[str]:
    """Return the identifiers of what goes. The `roots`, which the document describes, stay."""
    others = [package for package in packages if package.reference not in roots]
    gone = [file for file in files if basename(file.name) == library]
    return {item.reference for item in (*gone, *packages_of(others, library, staying))}


def remove_from_2(document: dict[str, Any], library: str, staying: Sequence[str]) -> bool:
    """Return whether it was listed."""
    roots = set(document.get("documentDescribes", ()))
    for link in document.get("relationships", ()):
        roots |= _described(
            link["spdxElementId"], link["relationshipType"], link["relatedSpdxElement"]
        )
    files = [Item(f["SPDXID"], f["fileName"], "") for f in document.get("files", ())]
    packages = [
        Item(p["SPDXID"], p["name"], p.get("packageFileName", ""))
        for p in document.get("packages", ())
    ]
    gone = _of_library(files, packages, roots, library, staying)
    _forget(document, gone, "SPDXID", _SUBJECTS)
    return bool(gone)


def _described(one: str, relation: str, other: str) -> set[str]:
    return {"DESCRIBES": {other}, "DESCRIBED_BY": {one}}.get(relation, set())


def remove_from_3(document: dict[str, Any], library: str, staying: Sequence[str]) -> bool:
    """Return whether it was listed."""
    graph = document["@graph"]
    roots = {root for element in graph for root in element.get("rootElement", ())}
    files, packages = (
        [Item(e["spdxId"], e.get("name", ""), "") for e in graph if e.get("type") == kind]
        for kind in ("software_File", "software_Package")
    )
    gone = _of_library(files, packages, roots, library, staying)
    _forget(document, gone, "spdxId", _SUBJECTS_3)
    return bool(gone)


def _forget(document: dict[str, Any], gone: set[str], key: str, subjects: Sequence[str]) -> None:
    """Drop these elements, those that are only about them, and their identifiers from all lists."""

    def is_gone(value: Any) -> bool:
        if isinstance(value, dict):
            return any(is_gone(value.get(name)) for name in (key, *subjects))
        if isinstance(value, list):
            return bool(value) and all(map(is_gone, value))
        return value in gone

    lists = [value for value in document.values() if isinstance(value, list)]
    elements = [each for listed in lists for each in listed if isinstance(each, dict)]
    while more := {each[key] for each in elements if key in each and is_gone(each)} - gone:
        gone |= more
    for holder in (document, *elements):
        for listed in (value for value in holder.values() if isinstance(value, list)):
            listed[:] = [each for each in listed if not is_gone(each)]


def without_in_tags(text: str, library: str, staying: Sequence[str]) -> str:
    """An element runs from its opening tag to the next such tag."""
    fields = list(_FIELD.finditer(text))
    starts = [0, *(field.start() for field in fields if field[1] in _OPENING)]
    blocks = [text[a:b] for a, b in zip(starts, [*starts[1:], len(text)], strict=True)]
    tags = [{tag: value.strip() for tag, value in _FIELD.findall(block)} for block in blocks]
    links = [each.get("Relationship", "").split() for each in tags]
    roots = {root for link in links if link for root in _described(*link)}
    files, packages = (
        [Item(t["SPDXID"], t[tag], t.get("PackageFileName", "")) for t in tags if tag in t]
        for tag in ("FileName", "PackageName")
    )
    gone = _of_library(files, packages, roots, library, staying)
    gone |= {t["SnippetSPDXID"] for t in tags if t.get("SnippetFromFileSPDXID") in gone}
    naming = ("SPDXID", "SnippetSPDXID", "SPDXREF")
    return "".join(
        block
        for block, each, link in zip(blocks, tags, links, strict=True)
        if gone.isdisjoint([*map(each.get, naming), *link])
    )
