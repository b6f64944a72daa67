"""What tells protobuf's releases apart in a binary.

A release is known by its minor number, which has counted on through every major: 3.21, 4.22, 5.26.
Classes keep their layout only within one minor (protobuf.dev, "Cross-Version Runtime Guarantees").
"""

from collections.abc import Iterable

from tfrepair.support.patterns import regex

_END = 1000  # a version constant has three digits for the minor

# Functions and classes of `google::protobuf::internal` in the lite runtime, with the minors that
# can have each. From the libraries and headers of 3.14 to 3.21, 4.23, 4.25, 5.27 to 5.29, 6.31 and
# 6.33. A range takes in each neighbouring minor that is not in that list.
LANDMARKS = {
    "ArenaImpl": range(15),
    "ExtensionSet::ParseMessageSetLite": range(20),
    "ExtensionFinder": range(21),
    "RepeatedPtrFieldBase::AddWeak": range(27),
    "AnyMetadata::InternalPackFrom": range(29),
    "WireFormatLite::ReadPackedEnumPreserveUnknowns": range(31),
    "ThreadSafeArena::AddCleanupFallback": range(15, 19),
    "ThreadSafeArena::InitializeFrom": range(15, 23),
    "ArenaStringPtr::DestroyNoArenaSlowPath": range(16, 20),
    "RepeatedPtrFieldBase::DestroyProtos": range(19, _END),
    "TcParser::ChangeOneof": range(20, _END),
    "InternalMetadata::CheckedDestruct": range(21, 23),
    "TcParser::FastScS1": range(22, 33),
    "SerialArena::FreeStringBlocks": range(22, _END),
    "UntypedMapBase::ConvertToTree": range(24, 31),
    "RepeatedPtrFieldBase::MergeFromConcreteMessage": range(24, _END),
    "TcParser::DiscardEverythingFallback": range(26, _END),
    "FailDynamicCast": range(28, _END),
    "InternalPackFromLite": range(29, _END),
    "EpsCopyInputStream::ReadMicroStringFallback": range(30, _END),
    "EpsCopyInputStream::ReadArrayFallback": range(32, _END),
}

# In 3.21, arena_impl.h aligns this variable's three words to 64 bytes if __cpp_aligned_new is
# defined, as it is from C++17 on, and else to 16.
THREAD_CACHE = "_ZN6google8protobuf8internal15ThreadSafeArena13thread_cache_E"
THREAD_CACHE_CXX14, THREAD_CACHE_CXX17 = 32, 64

FIRST_WITH_ABSEIL = 22

_LIBRARY = regex(r"libprotobuf(?:-lite)?(?:-[0-9a-f]{8})?(?:\.so)?\.(\d+)(?:\.(\d+))?")
_RUNTIME = regex(r"libprotobuf(?:-lite)?(?:-[0-9a-f]{8})?\.")
_LIBTOOL_AHEAD = 11  # up to 3.21, whose library is libprotobuf.so.32


def is_runtime_library(name: str) -> bool:
    """Return whether a library of this name is protobuf's runtime, and nothing else."""
    return bool(_RUNTIME.match(name.rpartition("/")[2]))


def minors_of_library(name: str) -> frozenset[int]:
    """Return the minors whose shared runtime can have this name. Empty if it shows none."""
    match = _LIBRARY.match(name.rpartition("/")[2])
    if not match:
        return frozenset()
    first, second = int(match[1][:9]), int((match[2] or "0")[:9])
    if first == 3:  # CMake's name up to 3.20: libprotobuf.so.3.20.3.0
        return frozenset([second] if second else [])
    # Since 4.22 the minor comes first: libprotobuf.so.33.1.0. Libtool's second number is 0.
    modern = [first] if first >= 22 else []
    libtool = [first - _LIBTOOL_AHEAD] if not second and _LIBTOOL_AHEAD <= first <= 32 else []
    return frozenset(modern + libtool)


def minors_with(landmarks: Iterable[str]) -> range:
    """Return the minors that have all of these LANDMARKS. It is empty for a mix of releases."""
    ranges = [range(_END), *(LANDMARKS[name] for name in landmarks)]
    return range(max(r.start for r in ranges), min(r.stop for r in ranges))


def describe(minors: range) -> str:
    """Return a range of minors as releases, such as "3.16 to 3.19"."""
    first, last = release_name(minors[0]), release_name(minors[-1])
    if minors.stop == _END:
        return f"{first} or later"
    if not minors.start:
        return f"{last} or earlier"
    return first if len(minors) == 1 else f"{first} to {last}"


def release_name(minor: int) -> str:
    """Return the C++ runtime's major and minor, such as "5.28"."""
    return f"{3 + max(minor - 18, 0) // 4}.{minor}"  # since 4.22, a major has lasted four minors


# Folders of .proto files that many unrelated projects compile: googleapis, gRPC's, ONNX's, Envoy's.
PUBLISHED_PROTOS = ("google/", "grpc/", "src/proto/grpc/", "onnx/", "envoy/", "opencensus/")
