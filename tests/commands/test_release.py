"""The wheels of one command that can be installed together are examined together."""

import pytest

import tfrepair
from tests.repair.test_one_runtime import OWN_PROTO
from tests.repair.test_process_wide import descriptor
from tests.support import packages
from tests.support.command import codes, findings
from tests.support.engine import READS_MODE, UNBUNDLED, core, engine, extension, outcomes
from tests.support.mini import (
    compile_mini,
    linked_library,
    mini_tensorflow,
    mini_with,
    right,
    simple_op,
    source,
)
from tests.support.packages import Env
from tests.support.schema import valid
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, unpack
from tfrepair.commands.release import companions_of

GCC = Toolchain()
LINUX = "manylinux_2_28_x86_64"
COUNTS = "CHECK(go) { OpDef m; return count == 1; }"


def fix(wheels, folder, **options):
    return valid(tfrepair.fix(wheels, wheel_dir=folder / "out", jobs=1, **options))["wheels"]


def op_wheel(folder, name, *copy, proto="own"):
    """With a hidden runtime. If it has TensorFlow's messages too, it has to share."""
    mini, text = mini_tensorflow(), OWN_PROTO.replace("own", proto) + COUNTS
    text += f'static OpDefBuilder op("{name}");'
    own = [compile_mini(GCC, source(folder, text))]
    copy = [compile_mini(GCC, file) for file in ("runtime.cc", *copy)]
    link = ("version-script", *mini.link_flags)
    op = GCC.link_copy(folder / name / "_op.so", own, copy, *link, keep="go")
    return mini.wheel(folder, {f"{name}/_op.so": op}, name=name)


def work_together(results, folder):
    mini, site = mini_tensorflow(), folder / "site"
    for result in results:
        unpack(result["output"], site)
    words = [word for name in ("alpha", "beta") for word in (site / name / "_op.so", "go")]
    return mini.run("local", *words) == {**right("go"), "go": "right right"}


def shared(result):
    return any("share" in change["actions"] for change in result["changes"])


def test_two_that_have_to_share_one_proto_are_refused(tmp_path):
    wheels = [op_wheel(tmp_path, name, "messages.cc") for name in ("alpha", "beta")]
    site = mini_tensorflow().site
    assert not work_together([fix(w, tmp_path, tensorflow=site)[0] for w in wheels], tmp_path)
    results = fix(wheels, tmp_path / "together", tensorflow=site)
    assert [result["status"] for result in results] == ["refused"] * 2
    assert any("it and beta both register own.proto" in f["message"] for f in findings(results[0]))
    assert tfrepair.check(wheels, tensorflow=site, jobs=1)["exit_code"] == 1


@pytest.mark.parametrize(
    ("alpha", "proto", "sharing"),
    [
        ((), "own", [False, False]),
        (("messages.cc",), "own", [True, False]),
        (("messages.cc",), "other", [True, True]),
    ],
)
def test_one_that_need_not_share_gives_way(alpha, proto, sharing, tmp_path):
    wheels = [op_wheel(tmp_path, "alpha", *alpha), op_wheel(tmp_path, "beta", proto=proto)]
    results = fix(wheels, tmp_path, tensorflow=mini_tensorflow().site)
    assert list(map(shared, results)) == sharing
    assert work_together(results, tmp_path)


def test_a_collision_between_them_is_repaired(tmp_path):
    wheels = packages.soname(tmp_path)
    results = fix(wheels, tmp_path)
    assert ("error", "soname-clash") in codes(results[0])
    env = Env.of(tmp_path / "env", *(result["output"] for result in results))
    assert env.passes("one", "two") and env.passes("two", "one")


def test_one_that_has_no_repair_does_not_hold_them_back(tmp_path):
    results = fix(packages.KINDS["pybind11-type"](tmp_path), tmp_path)
    assert all(r["output"] and codes(r) == {("warning", "pybind11-type")} for r in results)


def test_one_is_the_host_of_another(tmp_path):
    wheels = [extension(tmp_path, READS_MODE, core(), tag=UNBUNDLED), engine(tmp_path)]
    results = fix(wheels, tmp_path)
    assert results[0]["bundling"]["added"] == []
    assert outcomes(tmp_path / "site", *(result["output"] for result in results)) == [True, True]


@pytest.mark.parametrize(
    ("tags", "requires", "together"),
    [
        ((f"cp311-cp311-{LINUX}", "cp311-cp311-linux_x86_64"), ((), ()), True),
        ((f"cp311-cp311-{LINUX}", f"py3-none-{LINUX}"), ((), ()), True),
        ((f"cp311-cp311-{LINUX}", f"cp39-abi3-{LINUX}"), ((), ()), True),
        ((f"cp311-cp311-{LINUX}", f"cp312-abi3-{LINUX}"), ((), ()), False),
        ((f"cp311-cp311-{LINUX}", f"cp312-cp312-{LINUX}"), ((), ()), False),
        ((f"py3-none-{LINUX}", "py3-none-manylinux_2_28_aarch64"), ((), ()), False),
        ((f"py3-none-{LINUX}", "py3-none-musllinux_1_2_x86_64"), ((), ()), False),
        ((f"py3-none-{LINUX}",) * 2, (["tensorflow>=2.18"], ["tensorflow-cpu<2.20"]), True),
        ((f"py3-none-{LINUX}",) * 2, (["tensorflow>=2.18"], ["tensorflow-cpu<2.18"]), False),
        ((f"py3-none-{LINUX}",) * 2, (["numpy>=1.26.4"], ["numpy!=2.0.0"]), True),
        ((f"py3-none-{LINUX}",) * 2, (["b==1.0"], ()), True),
        ((f"py3-none-{LINUX}",) * 2, (["b>=2"], ()), False),
    ],
)
def test_which_can_be_installed_together(tags, requires, together, tmp_path):
    wheels = [
        make_wheel(tmp_path, {f"{name}/_op.so": b""}, name, tag, needs)
        for name, tag, needs in zip("ab", tags, requires, strict=True)
    ]
    assert bool(companions_of(wheels)) == together


@pytest.mark.parametrize("mode", ["local", "global"])
@pytest.mark.parametrize("named", [False, True], ids=["one-command", "beside"])
def test_a_runtime_that_an_add_on_uses_is_not_isolated(named, mode, tmp_path):
    mini = mini_tensorflow(mode=mode)
    text = "EXPORT const void* Empty() { return &internal::fixed_address_empty_string; }"
    base = linked_library(tmp_path, "libbase.so", text, compile_mini(GCC, "runtime.cc"))
    text = "const void* Empty();"
    text += " CHECK(go) { return Empty() == &internal::fixed_address_empty_string; }"
    text += " int id = internal::NextId();"
    addon = simple_op(tmp_path / "_addon.so", text, base, "-Wl,-rpath,$ORIGIN/../base:$ORIGIN")
    assert mini.run("global", addon, "go")["go"] == "right"
    wheel = mini.wheel(tmp_path, {"base/libbase.so": base}, name="base")
    other = mini.wheel(tmp_path, {"addon/_addon.so": addon}, name="addon", requires=["base"])
    wheels, beside = ([wheel], [other]) if named else ([wheel, other], [])
    result = fix(wheels, tmp_path, tensorflow=mini.site, beside=beside)[0]
    assert "_addon.so uses its protobuf" in str(findings(result))
    if mode == "global":
        assert result["status"] == "refused"
    else:
        site = unpack(other, mini.install(result["output"], tmp_path / "site"))
        assert mini.run("global", site / "addon/_addon.so", "go")["go"] == "right"


def test_a_c_library_that_an_add_on_uses_is_not_isolated(tmp_path):
    queue = (
        'static int last; extern "C" { void Put(int n) { last = n; } int Get() { return last; } }'
    )
    mini = mini_with(tmp_path / "target", queue, "global")
    work = 'extern "C" void Put(int); EXPORT void Work() { Put(5); }'
    base = linked_library(tmp_path, "libbase.so", work, compile_mini(GCC, source(tmp_path, queue)))
    text = 'void Work(); extern "C" int Get(); CHECK(go) { Work(); return Get() == 5; }'
    addon = simple_op(tmp_path / "_addon.so", text, base, "-Wl,-rpath,$ORIGIN/../base:$ORIGIN")
    assert mini.run("global", addon, "go") == right("go")
    wheels = [mini.wheel(tmp_path, {"base/libbase.so": base}, name="base")]
    wheels.append(mini.wheel(tmp_path, {"addon/_addon.so": addon}, name="addon", requires=["base"]))
    result = fix(wheels, tmp_path, tensorflow=mini.site)[0]
    assert result["status"] == "refused" and "_addon.so uses its" in str(findings(result))


def test_a_neighbour_that_registers_the_same_file(tmp_path):
    mini, file = mini_tensorflow(), descriptor(tmp_path, "own.proto", "message Base {}")
    healthy = simple_op(tmp_path / "_op.so", file + OWN_PROTO + COUNTS, *mini.link_flags)
    other = mini.wheel(tmp_path, {"other/_op.so": healthy}, name="other")
    wheel = op_wheel(tmp_path, "alpha", "messages.cc")
    (result,) = fix([wheel], tmp_path, tensorflow=mini.site, beside=[other])
    assert result["status"] == "refused"
    assert "it and other 1.0's _op.so both register own.proto" in str(findings(result))
