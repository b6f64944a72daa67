"""Each case gives one entity's name in the Itanium ABI and in Microsoft's."""

import pytest

from tfrepair.model import Component
from tfrepair.symbols import components

MESSAGES = frozenset(["tensorflow::OpDef"])
TABLE = "descriptor_table_tensorflow_2fop_5fdef_2eproto"
MSVC_TABLE = f"?{TABLE}@@3UDescriptorTable@internal@protobuf@google@@B"


@pytest.mark.parametrize(
    ("itanium", "microsoft", "component"),
    [
        ("_ZN10tensorflow5OpDef5ClearEv", "?Clear@OpDef@tensorflow@@UEAAXXZ", Component.MESSAGES),
        ("_ZTVN10tensorflow5OpDefE", "??_7OpDef@tensorflow@@6B@", Component.MESSAGES),
        (TABLE, MSVC_TABLE, Component.MESSAGES),
        (
            "_ZN6google8protobuf5Arena6CreateIN10tensorflow5OpDefEEEPT_v",
            "??$Create@VOpDef@tensorflow@@@Arena@protobuf@google@@SAPEAVOpDef@tensorflow@@XZ",
            Component.MESSAGES,
        ),
        ("_ZN10tensorflow6TensorD1Ev", "??1Tensor@tensorflow@@QEAA@XZ", Component.CORE),
        ("_ZN6google8protobuf5ArenaD1Ev", "??1Arena@protobuf@google@@QEAA@XZ", Component.PROTOBUF),
        (
            "_ZNSt6vectorIN6google8protobuf5ArenaEE5clearEv",
            "?clear@?$vector@VArena@protobuf@google@@@std@@QEAAXXZ",
            Component.PROTOBUF,
        ),
        (
            "_ZNSt6vectorIN4absl4CordEE5clearEv",
            "?clear@?$vector@VCord@absl@@@std@@QEAAXXZ",
            Component.ABSEIL,
        ),
        ("_ZNSt6vectorIiE5clearEv", "?clear@?$vector@H@std@@QEAAXXZ", Component.RUNTIME),
        ("_ZN4grpc6ServerD1Ev", "??1Server@grpc@@UEAA@XZ", Component.GRPC),
        ("_ZN4demo3RunEv", "?Run@demo@@YAXXZ", Component.OTHER),
    ],
)
def test_classify(itanium, microsoft, component):
    assert components.classify(itanium, MESSAGES) is component
    assert components.classify(microsoft, MESSAGES) is component


@pytest.mark.parametrize(
    "name",
    [
        "_ZN10tensorflow24_OpDef_default_instance_E",
        "?_OpDef_default_instance_@tensorflow@@3VOpDefDefaultTypeInternal@1@A",
        "?default_instance@OpDef@tensorflow@@SAAEBV12@XZ",
    ],
)
def test_message_classes(name):
    of_protobuf = "?default_instance@Any@protobuf@google@@SAAEBV123@XZ"
    assert components.message_classes([name, of_protobuf, "main"]) == MESSAGES


@pytest.mark.parametrize("name", [TABLE, MSVC_TABLE])
def test_descriptor_tables(name):
    assert components.proto_file(name) == "tensorflow/op_def.proto"
    assert components.is_tensorflow_api(name)
    assert not components.is_tensorflow_api(name.replace("tensorflow_2f", "demo_2f"))


@pytest.mark.parametrize(
    ("itanium", "microsoft", "generation"),
    [
        (
            "_ZN6google8protobuf2io15CordInputStreamC1EPKN4absl4CordE",
            "??0CordInputStream@io@protobuf@google@@QEAA@PEBVCord@absl@@@Z",
            "4.22 or later",
        ),
        (
            "_ZN6google8protobuf8internal15ThreadSafeArenaD1Ev",
            "??1ThreadSafeArena@internal@protobuf@google@@QEAA@XZ",
            "3.15 to 3.21",
        ),
        (
            "_ZN6google8protobuf8internal11InitSCCImplEPv",
            "?InitSCCImpl@internal@protobuf@google@@YAXPEAX@Z",
            "3.14 or earlier",
        ),
        ("_ZN6google8protobuf5ArenaD1Ev", "??1Arena@protobuf@google@@QEAA@XZ", None),
    ],
)
def test_protobuf_generation(itanium, microsoft, generation):
    for name in (itanium, microsoft):
        assert components.mentions_protobuf(name)
        assert components.protobuf_generation([name]) == generation


def test_a_name_that_is_cut_short_is_still_classified():
    assert components.classify("_ZN10tensorflow4atds9", frozenset()) is Component.CORE
    assert components.classify("_ZN5arrow3ipc9", frozenset()) is Component.OTHER
