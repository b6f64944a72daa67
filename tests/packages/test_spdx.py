"""A removed library leaves an SPDX document, which is then as if it had never been there."""

import json

import pytest

from tests.support.wheels import make_wheel
from tfrepair.packages.wheel.archive import open_wheel
from tfrepair.packages.wheel.sbom import updated_sboms

# By the name of its package.
LIBRARIES = {"zlib": "demo.libs/libz.so.1", "protobuf": "demo.libs/libprotobuf-0123abcd.so.32"}
SBOM = "demo-1.0.dist-info/sboms/demo.spdx"


def links(names):
    yield "DOCUMENT", "DESCRIBES", "demo"
    for name in names:
        yield "demo", "DEPENDS_ON", name
        yield f"{name}-file", "GENERATED_FROM", name


def json_2(names):
    own = {"SPDXID": "demo", "name": "demo", "hasFiles": [f"{name}-file" for name in names]}
    keys = ("spdxElementId", "relationshipType", "relatedSpdxElement")
    document = {
        "spdxVersion": "SPDX-2.3",
        "SPDXID": "DOCUMENT",
        "packages": [own, *({"SPDXID": name, "name": name} for name in names)],
        "files": [{"SPDXID": f"{n}-file", "fileName": f"./{LIBRARIES[n]}"} for n in names],
        "snippets": [{"SPDXID": f"{n}-part", "snippetFromFile": f"{n}-file"} for n in names],
        "relationships": [dict(zip(keys, link, strict=True)) for link in links(names)],
    }
    return json.dumps(document)


def json_3(names):
    graph = [
        {"type": "CreationInfo", "@id": "_:made", "createdBy": ["maker"]},
        {"type": "software_Sbom", "spdxId": "s", "rootElement": ["demo"], "element": [*names]},
        {"type": "software_Package", "spdxId": "demo", "name": "demo"},
        {"type": "Relationship", "spdxId": "needs", "from": "demo", "to": [*names]},
    ]
    for name in names:
        graph += [
            {"type": "software_Package", "spdxId": name, "name": name},
            {"type": "software_File", "spdxId": f"{name}-file", "name": LIBRARIES[name]},
            {
                "type": "Relationship",
                "spdxId": f"{name}-in",
                "from": "demo",
                "to": [f"{name}-file"],
            },
            {"type": "Annotation", "spdxId": f"{name}-note", "subject": f"{name}-in"},
        ]
    return json.dumps({"@context": "context.jsonld", "@graph": graph})


def tags(names):
    text = "SPDXVersion: SPDX-2.3\nSPDXID: DOCUMENT\n\nPackageName: demo\nSPDXID: demo\n\n"
    for name in names:
        text += f"FileName: ./{LIBRARIES[name]}\nSPDXID: {name}-file\n"
        text += "FileComment: <text>Not a tag:\nPackageName: other</text>\n\n"
        text += f"SnippetSPDXID: {name}-part\nSnippetFromFileSPDXID: {name}-file\n\n"
    text += "".join(f"PackageName: {name}\nSPDXID: {name}\n\n" for name in names)
    return text + "".join(f"Relationship: {' '.join(link)}\n" for link in links(names))


def updated(folder, text, staying=()):
    files = dict.fromkeys([*LIBRARIES.values(), *staying], "") | {SBOM: text}
    found = updated_sboms(open_wheel(make_wheel(folder, files)), [LIBRARIES["protobuf"]])
    return found[SBOM].decode() if found else None


@pytest.mark.parametrize("form", [json_2, json_3, tags])
def test_its_file_its_package_and_their_mentions_go(form, tmp_path):
    assert updated(tmp_path, form(LIBRARIES)) == form(["zlib"])
    assert updated(tmp_path, form(["zlib"])) is None


def test_a_package_stays_with_its_other_library(tmp_path):
    document = json.loads(updated(tmp_path, json_2(LIBRARIES), ["demo/libprotobuf.so.3"]))
    assert len(document["packages"]) == 3 and len(document["files"]) == 1


@pytest.mark.parametrize(
    "text",
    ["", "{", '{"spdxVersion": 2, "files": [3]}', '{"@graph": 1}', "SPDXVersion:\nFileName:"],
)
def test_a_broken_document_is_left_as_it_is(text, tmp_path):
    assert updated(tmp_path, text) is None
