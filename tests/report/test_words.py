"""A finding says what users see, names the library, and gives a next step that fits the build."""

import re
import shlex
from pathlib import Path

import click
import pytest

import tfrepair
from tests.support import command
from tests.support.cache import ROOT, run
from tests.support.command import findings
from tests.support.fakes import caller, colliding, library, release_site
from tests.support.mini import (
    OP,
    compile_mini,
    embedding_op,
    linked_library,
    mini_tensorflow,
    mini_with,
    simple_op,
    source,
)
from tests.support.prose import assert_readable
from tests.support.schema import valid
from tests.support.toolchain import Toolchain
from tfrepair.report import html, markdown, terminal

GCC = Toolchain()
# Each as the real library has it: the function or the text that gives its version, and one more.
EMBEDDED = {
    "OpenSSL 3.5.1": 'const char* OpenSSL_version() { return "OpenSSL 3.5.1 1 Jul 2025"; }'
    " int SSL_new() { return 1; }",
    "zstd 1.5.7": "int ZSTD_versionNumber() { return 10507; } int ZSTD_compress() { return 2; }",
    "libjpeg-turbo 3.1.0": 'const char* jpeg_std_error() { return "libjpeg-turbo version 3.1.0"; }'
    " int jpeg_read_header() { return 3; }",
    "curl 8.14.1": 'const char* curl_version() { return "libcurl/8.14.1"; }'
    " int curl_easy_init() { return 4; }",
    "SQLite 3.50.2": "int sqlite3_libversion_number() { return 3050002; }"
    " int sqlite3_open() { return 5; }",
    "libpng": "int png_read_info() { return 6; }",
}
USES_MESSAGE = "CHECK(go) { OpDef own; return own.name == LookInside().empty_string; }\n"
BY_BAZEL = 'const char* volatile file = "bazel-out/k8-opt/bin/op.pb.cc";\n'


def as_c(text):
    return f'extern "C" {{ {text} }}\n'


def with_a_call(text):
    return as_c(text) + "auto* volatile used = {};".format(re.findall(r"(\w+)\(\)", text)[-1])


@pytest.fixture(scope="module")
def holds_all(tmp_path_factory):
    return mini_with(
        tmp_path_factory.mktemp("all") / "tf", as_c(" ".join(EMBEDDED.values())), "global"
    )


def checked(mini, folder, files, **options):
    document = valid(tfrepair.check(mini.wheel(folder, files), tensorflow=mini.site, **options))
    assert_readable(document)
    return document


def only(document, code):
    (finding,) = (f for f in findings(document["wheels"][0]) if f["code"] == code)
    return finding


def shown(document):
    return click.unstyle(terminal.render(document))


@pytest.mark.parametrize("release", EMBEDDED)
def test_the_library_is_named_with_the_version_that_it_states(release, holds_all, tmp_path):
    document = checked(holds_all, tmp_path, {OP: library(with_a_call(EMBEDDED[release]))})
    finding, (name, _, version) = only(document, "exposed-copy"), release.partition(" ")
    theirs = "TensorFlow's BoringSSL" if name == "OpenSSL" else "TensorFlow's"
    assert finding["message"] == (
        "After `import tensorflow` it can crash or go wrong:"
        f" 1 call meant for its {release} goes to {theirs}."
    )
    named = [{"name": name, "version": version or None}]
    assert (finding["component"], finding["repair"]) == ("other", "isolate")
    assert (
        finding["embedded"] == named == document["wheels"][0]["targets"][0]["copies"][0]["embedded"]
    )
    assert f"error: exposed-copy, {name}" in markdown.render(document).replace("\\", "")


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 hardened"])
@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
def test_a_version_that_a_function_returns(arch, flags, tmp_path):
    hardened = "-fcf-protection" if arch == "x86_64" else "-mbranch-protection=standard"
    tools = Toolchain(arch, flags=tuple(flags.replace("hardened", hardened).split()))
    text = EMBEDDED["SQLite 3.50.2"]
    mini = mini_with(tmp_path / "tf", as_c(text), "global", arch)
    op = simple_op(tmp_path / "_op.so", with_a_call(text), tools=tools)
    assert "SQLite 3.50.2" in only(checked(mini, tmp_path, {OP: op}), "exposed-copy")["message"]


def test_the_systems_sqlite_as_a_bundler_copies_it(holds_all, tmp_path):
    real = Path(run("gcc", "-print-file-name=libsqlite3.so").strip()).resolve()
    version = re.search(r'SQLITE_VERSION +"(.+)"', Path("/usr/include/sqlite3.h").read_text())[1]
    document = checked(holds_all, tmp_path, {"demo.libs/libsqlite3-0123abcd.so.0": real})
    finding = only(document, "exposed-copy")
    assert f"its SQLite {version} " in finding["message"]
    assert "no link flag reaches a bundled library" in finding["at_source"]


def test_a_user_of_a_bundled_library_is_told_whose_copy_it_is(holds_all, tmp_path):
    zstd = linked_library(tmp_path, "libzstd-0123abcd.so.1", as_c(EMBEDDED["zstd 1.5.7"]))
    text = 'extern "C" int ZSTD_compress();\nCHECK(go) { return ZSTD_compress(); }'
    op = linked_library(tmp_path, "_op.so", text, zstd)
    document = checked(holds_all, tmp_path, {f"demo/{file.name}": file for file in (zstd, op)})
    assert "meant for the bundled zstd 1.5.7" in only(document, "exposed-copy")["message"]


def test_code_of_no_known_library_is_named_by_its_symbols(tmp_path):
    text = "int frobnicate() { return 1; }"
    mini = mini_with(tmp_path / "tf", as_c(text), "global")
    finding = only(checked(mini, tmp_path, {OP: library(with_a_call(text))}), "exposed-copy")
    assert "its code for frobnicate" in finding["message"] and finding["embedded"] == []


@pytest.mark.parametrize(
    ("copy", "marker", "advice"),
    [
        ("runtime.cc", "", "remove libprotobuf.a from the link;"),
        ("messages.cc", "", "stop compiling tensorflow/op_def.proto;"),
        ("runtime.cc", BY_BAZEL, "take @com_google_protobuf//:protobuf out of its deps"),
        ("messages.cc", BY_BAZEL, "take @org_tensorflow out of its deps"),
    ],
)
def test_the_cure_for_a_split_fits_the_cause_and_the_build(copy, marker, advice, tmp_path):
    mini = mini_tensorflow()
    text = USES_MESSAGE + marker
    op = simple_op(tmp_path / "_op.so", text, compile_mini(GCC, copy), *mini.link_flags)
    finding = only(checked(mini, tmp_path, {OP: op}), "split-runtime")
    assert finding["at_source"].startswith(advice)
    assert finding["message"].startswith("It can crash or silently corrupt data")


@pytest.mark.parametrize("marker", ["", BY_BAZEL])
def test_bazel_is_advised_only_to_a_bazel_build(marker, holds_all, tmp_path):
    op = library(with_a_call(EMBEDDED["libpng"]) + marker)
    advice = only(checked(holds_all, tmp_path, {OP: op}), "exposed-copy")["at_source"]
    assert ("linkopts" in advice, "--exclude-libs" in advice) == (bool(marker), not marker)


def test_each_finding_points_to_a_page_that_exists(tmp_path):
    document = tfrepair.check(colliding(tmp_path), tensorflow=mini_tensorflow().site)
    for text in (shown(document), markdown.render(document), html.render(document)):
        assert "tfrepair explain exposed-copy" in text
    sources = "".join(file.read_text() for file in (ROOT / "src").rglob("*.py"))
    codes = set(re.findall(r'(?:Finding\(\s*|_CODE = )"([a-z-]+)"', sources))
    index = (ROOT / "docs/findings/README.md").read_text()
    assert len(codes) >= 17
    for code in codes:
        assert (ROOT / f"docs/findings/{code}.md").exists() and f"({code}.md)" in index


def stripped(folder):
    op = embedding_op(folder / "build/_op.so", GCC, "version-script")
    run("strip", op)
    return {"demo/it's [a] lib.so": op}


def unowned_initialiser(folder):
    text = USES_MESSAGE + "static bool counted = ++internal::allocations;"
    own = [source(folder, text + 'static OpDefBuilder op("Op");')]
    tools = Toolchain(flags=("-O2", "-flto"))
    return {OP: embedding_op(folder / "build/_op.so", tools, "version-script", own)}


def mismatched(folder):
    text = "namespace tensorflow { int Gone(); }\nCHECK(go) { return Gone(); }"
    op = simple_op(folder / "_op.so", text, *mini_tensorflow().link_flags)
    return {OP: op, "demo/_second.so": op}


def one_proto_twice(folder):
    text = 'internal::DescriptorTable descriptor_table_own_2eproto = {false, "own.proto"};\n'
    op = embedding_op(
        folder / "build/_op.so", GCC, "version-script", [source(folder, USES_MESSAGE + text)]
    )
    return {"demo/_a.so": op, "demo/_b.so": op}


def lending(folder):
    text = as_c("int crc32(int) { return 5; }") + as_c("int sum() { return crc32(0); }")
    python = "ctypes.CDLL(here + '/libcodec.so', ctypes.RTLD_GLOBAL)"
    return {"demo/libcodec.so": linked_library(folder, "libcodec.so", text), "demo/a.py": python}


@pytest.mark.parametrize(
    "files", [stripped, unowned_initialiser, mismatched, one_proto_twice, lending]
)
def test_a_refusal_shows_the_options_that_get_past_it(files, tmp_path):
    """They are pasted into a shell as they were printed."""
    mini = mini_tensorflow(mode="global")
    wheel = mini.wheel(tmp_path, files(tmp_path))
    document = valid(tfrepair.fix(wheel, tensorflow=mini.site, wheel_dir=tmp_path / "out"))
    assert document["exit_code"] == 1
    assert_readable(document)
    options = re.search("^to go on without that repair: add (.*)\nrisk: .", shown(document), re.M)[
        1
    ]
    assert shlex.split(options)[1::2] == document["wheels"][0]["bypass"]["ignore"]
    written, result = command.fix(wheel, mini.site, tmp_path / "out", *shlex.split(options))
    assert written.exists() and result["bypass"] is None


def test_one_finding_in_24_libraries_is_one_entry(holds_all, tmp_path):
    op = library(with_a_call(EMBEDDED["zstd 1.5.7"]))
    document = checked(holds_all, tmp_path, {f"demo/_op{n:02}.so": op for n in range(24)})
    page = html.render(document)
    visible = re.sub("<details>.*?</details>|<script.*?</script>", "", page, flags=re.DOTALL)
    for text in (shown(document), markdown.render(document), visible):
        assert text.count("meant for its zstd") == 1
    assert "Also in 23 more" in markdown.render(document)
    assert page.count("meant for its zstd") == 24  # the others are one click away


def test_one_library_is_not_plural(tmp_path):
    target = mini_tensorflow().site
    done = command.tfrepair("fix", colliding(tmp_path), "--tensorflow", target, "-v", cwd=tmp_path)
    assert "reading 1 library\n" in done.stderr and "1 libraries" not in done.stderr


def test_a_wheel_that_names_no_tensorflow(tmp_path):
    site = release_site(tmp_path, "2.18.1")
    for function in ("Middle", "Never"):
        document = tfrepair.check(caller(tmp_path, function), tensorflow=site, search=False)
        assert_readable(document)
        assert "the wheel names no TensorFlow, which" not in shown(document)
    assert "fits no release" in shown(document) and "that fits" not in shown(document)


def in_protobuf(text):
    return f"namespace google::protobuf::internal {{ {text} }}\n"


ARENA = in_protobuf("struct ThreadSafeArena { void Init(); };")
ARENA_CODE = in_protobuf("void ThreadSafeArena::Init() {}")
MODERN = in_protobuf("void FailDynamicCast() {}")


def test_a_new_protobuf_is_not_dated_by_what_it_has_in_common_with_tensorflows(tmp_path):
    """Its functions that take abseil's types are TensorFlow's only if the two abseils are one."""
    mini = mini_with(tmp_path / "tf", ARENA + ARENA_CODE, "global")
    used = "auto volatile used = &internal::ThreadSafeArena::Init;"
    finding = only(
        checked(mini, tmp_path, {OP: library(ARENA + ARENA_CODE + MODERN + used)}), "exposed-copy"
    )
    assert finding["embedded"] == [{"name": "protobuf", "version": "5.28 or later"}]


def test_an_import_that_every_protobuf_has_does_not_date_the_op(tmp_path):
    with_abseil = "namespace absl { struct Cord; }" + in_protobuf("void Read(absl::Cord*) {}")
    mini = mini_with(tmp_path / "tf", ARENA + ARENA_CODE + with_abseil)
    text = "namespace tensorflow { int Gone(); }\n"
    text += "CHECK(go) { internal::ThreadSafeArena().Init(); return Gone(); }"
    op = simple_op(tmp_path / "_op.so", ARENA + text, *mini.link_flags)
    evidence = only(checked(mini, tmp_path, {OP: op}), "version-mismatch")["evidence"]
    assert not [line for line in evidence if line.startswith("protobuf")]
