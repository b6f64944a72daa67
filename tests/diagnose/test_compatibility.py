"""A copy is shared only if its descriptors and its protobuf are TensorFlow's."""

import pytest

from tests.support.cache import run
from tests.support.command import codes, findings, fix, refused
from tests.support.descriptors import FILE, embedding, serialized
from tests.support.mini import (
    FRAMEWORK,
    OP,
    Mini,
    compile_mini,
    embedding_op,
    source,
)
from tests.support.toolchain import Toolchain

pytestmark = pytest.mark.slow

GCC = Toolchain()
USES_MESSAGE = "CHECK(go) { OpDef own; return own.name == LookInside().empty_string; }\n"
REORDERED = serialized("message OpDef { int32 count = 2; string name = 1; }")


def internal(text):
    return f"namespace google::protobuf::internal {{ {text} }}\n"


def thread_cache(alignment):
    """As arena_impl.h of protobuf 3.21 has it."""
    return internal(f"""struct ThreadSafeArena {{
      struct alignas({alignment}) ThreadCache {{ long next, last; void* arena; }};
      static __thread ThreadCache thread_cache_; }};
    __thread ThreadSafeArena::ThreadCache ThreadSafeArena::thread_cache_;""")


@pytest.fixture(scope="module")
def mini(tmp_path_factory):
    """A framework with a descriptor, a thread cache, and the header of protobuf 3.21.9."""
    site = tmp_path_factory.mktemp("site")
    extra = source(site, embedding(serialized()) + thread_cache(64))
    objects = (compile_mini(GCC, f) for f in ("runtime.cc", "messages.cc", "core.cc", extra))
    GCC.link(site / "tensorflow" / FRAMEWORK, *objects, f"-Wl,-soname,{FRAMEWORK}")
    header = site / "tensorflow/include/google/protobuf/stubs/common.h"
    header.parent.mkdir(parents=True)
    header.write_text("#define GOOGLE_PROTOBUF_VERSION 3021009\n")
    return Mini(site, "x86_64")


def wheel(mini, folder, text, style="exported", strip=False, **options):
    own = [source(folder / "src", USES_MESSAGE + text)]
    op = embedding_op(folder / "build/_op.so", GCC, style, own, **options)
    if strip:
        run("strip", op)
    return mini.wheel(folder, {OP: op})


def mismatch(mini, folder, *arguments, **options):
    errors = refused(wheel(mini, folder, *arguments, **options), mini.site, folder / "out")
    (found,) = (error for error in errors if error["code"] == "version-mismatch")
    return found


@pytest.mark.parametrize("style", ["exported", "version-script"])
@pytest.mark.parametrize("strip", [False, True])
def test_reordered_fields_are_a_mismatch(style, strip, mini, tmp_path):
    found = mismatch(mini, tmp_path, embedding(REORDERED), style, strip)
    assert found["evidence"][0] == f"{FILE}: tensorflow.OpDef has its members in another order"


def test_equal_descriptors_and_the_same_minor_are_shared(mini, tmp_path):
    text = embedding(serialized()) + embedding(serialized("", "own.proto"), "own")
    text += internal("struct TcParser { void ChangeOneof(); }; void TcParser::ChangeOneof() {}")
    _, result = fix(wheel(mini, tmp_path, text + thread_cache(64)), mini.site, tmp_path / "out")
    assert ("error", "split-runtime") in codes(result) and not findings(result, "remaining")


def test_a_descriptor_without_classes_is_only_data(mini, tmp_path):
    text = embedding(REORDERED) + 'CHECK(uses) { return internal::NextId() + IsRegistered(""); }'
    own = [compile_mini(GCC, f) for f in (source(tmp_path, text), "runtime.cc")]
    op = GCC.link(tmp_path / "_op.so", *own, *mini.link_flags)
    _, result = fix(mini.wheel(tmp_path, {OP: op}), mini.site, tmp_path / "out", "--strategy=share")
    assert "share" in result["changes"][0]["actions"]


@pytest.mark.parametrize("style", ["exported", "version-script"])
def test_protobuf_3_15_is_not_taken_for_3_21(style, mini, tmp_path):
    text = internal(
        "struct ThreadSafeArena { void AddCleanupFallback(); };"
        " void ThreadSafeArena::AddCleanupFallback() {}"
    )
    evidence = mismatch(mini, tmp_path, text, style)["evidence"][0]
    assert evidence.startswith("protobuf: 3.15 to 3.18 here") and "3.21.9 in TensorFlow" in evidence


def test_a_soname_shows_the_release(mini, tmp_path):
    found = mismatch(mini, tmp_path, "", link=["-Wl,-soname,libprotobuf-0123abcd.so.26.0.8"])
    assert "libprotobuf-0123abcd.so.26.0.8 here" in found["evidence"][0]


def test_a_difference_of_alignment_alone_advises_the_flag(mini, tmp_path):
    found = mismatch(mini, tmp_path, thread_cache(16))
    assert "only in alignment" in found["message"] and "-std=c++17" in found["at_source"]
    assert "32 bytes here, 64 in TensorFlow" in found["evidence"][0]

    found = mismatch(mini, tmp_path / "more", thread_cache(16) + embedding(REORDERED))
    assert "alignment" not in found["message"] and "-std=c++17" not in found["at_source"]
