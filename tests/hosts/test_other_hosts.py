"""Any package that a wheel requires is a host, with no profile and no option."""

import sys

import pytest
from packaging.requirements import Requirement

import tfrepair
from tests.support.cache import run, uv
from tests.support.command import codes, findings
from tests.support.engine import (
    CORE,
    READS_MODE,
    STATE,
    UNBUNDLED,
    core,
    engine,
    extension,
    outcomes,
)
from tests.support.fakes import colliding, library, pip_settings, release_wheel
from tests.support.mini import compile_mini, source
from tests.support.schema import valid
from tests.support.toolchain import Toolchain
from tests.support.wheels import make_wheel, members, unpack
from tfrepair.facts.profiles import profile_of
from tfrepair.hosts.requirement import wanted_by
from tfrepair.hosts.transfer import Transfer
from tfrepair.model import Platform
from tfrepair.report import html, markdown, terminal

BOTH = [True, True]
GCC = Toolchain()


@pytest.fixture(autouse=True)
def index(tmp_path, monkeypatch):
    """It has no TensorFlow, so that asking for one fails."""
    (tmp_path / "index").mkdir()
    for name, value in pip_settings(tmp_path / "index").items():
        monkeypatch.setenv(name, value)
    return tmp_path / "index"


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Installs a wheel beside tfrepair, where finding it takes no pip."""

    def install(wheel):
        monkeypatch.syspath_prepend(unpack(wheel, tmp_path / "installed"))
        return wheel

    return install


def fixed(wheel, folder, **options):
    options = {"wheel_dir": folder / "out", "jobs": 1, "search": False, **options}
    document = valid(tfrepair.fix(wheel, **options))
    assert document["exit_code"] == 0, terminal.render(document) or document["wheels"][0]["error"]
    assert not any("TensorFlow" in style.render(document) for style in (terminal, markdown))
    assert "engine" in html.render(document)
    return document["wheels"][0]


def checked(wheel, **options):
    return valid(tfrepair.check(wheel, jobs=1, **{"search": False, **options}))["wheels"][0]


def test_its_library_is_not_bundled_and_only_it_is_fetched(index, tmp_path, monkeypatch):
    """The build found the library outside any package, and under a name unlike the host's."""
    host = engine(index, requires=["huge"])
    engine(index, core(name="libother.so"), name="huge")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(core().parent))
    requires = ["engine", "huge"]
    result = fixed(
        extension(tmp_path, READS_MODE, core(), requires=requires, tag=UNBUNDLED), tmp_path
    )
    assert result["bundling"]["added"] == [] and "manylinux" in result["output"]
    assert [(t["host"], t["version"]) for t in result["targets"]] == [("engine", "1.0")]
    assert [file.name for file in (tmp_path / "cache").rglob("*.whl")] == [host.name]
    monkeypatch.delenv("LD_LIBRARY_PATH")
    assert outcomes(tmp_path / "site", host, result["output"]) == BOTH


def test_a_library_of_nobodys_is_still_bundled(installed, tmp_path, monkeypatch):
    host, extra = installed(engine(tmp_path)), core("int Extra() { return 0; }", name="libextra.so")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{core().parent}:{extra.parent}")
    wheel = extension(tmp_path, READS_MODE, core(), extra, tag=UNBUNDLED)
    result = fixed(wheel, tmp_path)
    assert [name.partition("-")[0] for name in result["bundling"]["added"]] == [
        "demo.libs/libextra"
    ]
    monkeypatch.delenv("LD_LIBRARY_PATH")
    assert outcomes(tmp_path / "site", host, result["output"]) == BOTH


def grafted(folder, requires=("engine",)):
    helper = core("int Helper() { return 1; }", name="libhelper-4567cdef.so")
    copy = core(STATE, helper, name="libcore-0123abcd.so.1")
    files = {f"demo.libs/{file.name}": file for file in (copy, helper)}
    link = (copy, "-Wl,-rpath,$ORIGIN/../demo.libs")
    return extension(folder, READS_MODE, *link, files=files, requires=requires)


def test_a_bundled_copy_is_removed_with_what_only_it_needs(index, tmp_path):
    host, wheel = engine(index), grafted(tmp_path)
    assert outcomes(tmp_path / "before", host, wheel) == [False, False]
    result = fixed(wheel, tmp_path)
    assert ("error", "grafted-host") in codes(result)
    assert not any(".libs" in name for name in members(result["output"]))
    assert outcomes(tmp_path / "after", host, result["output"]) == BOTH
    assert codes(checked(result["output"])) == set()


@pytest.mark.parametrize("case", ["not required", "bundled by the host too"])
def test_a_namesake_that_may_not_be_the_hosts_stays(case, installed, tmp_path):
    if case == "not required":
        wheel, options = grafted(tmp_path, requires=()), {"beside": engine(tmp_path)}
    else:
        wheel, options = grafted(tmp_path), {}
        installed(engine(tmp_path, core(name="libcore-0123abcd.so.1")))
    (result,) = tfrepair.fix(wheel, dry_run=True, jobs=1, **options)["wheels"]
    assert all(change["after"] for change in result["changes"]) and not result["error"]
    assert ("error", "grafted-host") not in codes(result)


@pytest.mark.parametrize("globally", [False, True])
def test_symbols_that_it_takes_without_linking(globally, installed, tmp_path):
    host, wheel = installed(engine(tmp_path, globally=globally)), extension(tmp_path)
    assert outcomes(tmp_path / "before", host, wheel) == [globally, False]
    result = fixed(wheel, tmp_path)
    assert ("warning" if globally else "error", "missing-dependency") in codes(result)
    assert outcomes(tmp_path / "after", host, result["output"]) == BOTH


def test_what_the_host_gets_from_its_own_requirement_is_left_to_it(installed, tmp_path):
    runtime = core(STATE, name="libruntime.so.9")
    below = engine(tmp_path, runtime, name="runtime")
    host = installed(engine(tmp_path, core("", runtime, "-Wl,-rpath,$ORIGIN/../../runtime/lib")))
    link = (runtime, core("", runtime))
    result = fixed(extension(tmp_path, READS_MODE, *link, tag=UNBUNDLED), tmp_path)
    assert result["bundling"]["added"] == []
    plain = fixed(extension(tmp_path / "plain", "", link[1], "-lc"), tmp_path / "plain")
    assert plain["changes"][0]["after"]["rpaths"] == ["$ORIGIN/../engine/lib"]
    assert outcomes(tmp_path / "site", below, host, result["output"]) == BOTH


def test_a_library_that_was_linked_by_its_path(installed, tmp_path):
    """Without a soname, the linker records where the build found it."""
    unnamed = library(STATE, name="libcore.so")
    host = installed(engine(tmp_path, unnamed))
    result = fixed(extension(tmp_path, READS_MODE, unnamed, tag=UNBUNDLED), tmp_path)
    assert result["bundling"]["added"] == []
    assert outcomes(tmp_path / "site", host, result["output"]) == BOTH


@pytest.mark.slow
def test_a_host_that_installs_its_library_in_the_prefix(index, tmp_path):
    host = release_wheel(index, "1.0", "engine", {f"engine-1.0.data/data/lib/{CORE}": core()})
    result = fixed(extension(tmp_path, READS_MODE, core(), tag=UNBUNDLED), tmp_path, verify=True)
    assert result["bundling"]["added"] == []
    uv("venv", "--python", sys.executable, env := tmp_path / "env")
    uv("pip", "install", "--no-deps", "--no-cache", "--python", env, host, result["output"])
    run(env / "bin/python", "-c", f"import ctypes; ctypes.CDLL('{next(env.rglob('_op.so'))}')")
    assert codes(checked(result["output"], beside=env)) == set()


def test_two_hosts(installed, tmp_path):
    second = core("namespace second { int One() { return 1; } }", name="libsecond.so")
    hosts = [installed(engine(tmp_path)), installed(engine(tmp_path, second, name="second"))]
    text = "namespace second { int One(); }\n" + READS_MODE.replace(
        "e(); }", "e() * second::One(); }"
    )
    wheel = extension(tmp_path, text, core(), second, requires=["engine", "second"])
    result = fixed(wheel, tmp_path, verify=True)
    assert sorted(pin["host"] for pin in result["pins"]) == ["engine", "second"]
    assert [each["passed"] for each in result["verifications"]] == BOTH
    assert outcomes(tmp_path / "site", *hosts, result["output"]) == BOTH


RUN = "#include <string>\nnamespace engine {{ int Run({}){} }}\n"
CALLS_RUN = RUN.format("std::string", ";") + 'extern "C" int go() { return engine::Run(""); }'
HAS_RUN = RUN.format("std::string", "{ return 1; }")


def versioned(name, folder):
    (folder / f"{name}.lds").write_text(f"{name} {{ global: *; }};")
    return core(STATE, f"-Wl,--version-script,{folder / name}.lds")


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("function", "another release of engine"),
        ("C function", "another release of engine"),
        ("soname", "another release of engine"),
        ("symbol version", "another release of engine"),
        ("ABI", "another C++ ABI"),
        ("GPU", "another build variant"),
    ],
)
def test_what_the_host_lacks_is_an_error_that_names_the_cause(kind, words, tmp_path):
    gpu = "namespace engine::cuda { int Run(); }"
    text, built, present = {
        "function": lambda: (
            CALLS_RUN,
            core(HAS_RUN),
            core(
                RUN.format("long", "{ return 1; }")
                + "namespace engine { void Name(std::string) {} }"
            ),
        ),
        "C function": lambda: (READS_MODE, core(), core(STATE.replace("get_mode", "mode_of"))),
        "soname": lambda: (READS_MODE, core(), core(name="libcore.so.2")),
        "symbol version": lambda: (READS_MODE, *(versioned(v, tmp_path) for v in ("V2", "V1"))),
        "ABI": lambda: (CALLS_RUN, core(HAS_RUN), old_abi(tmp_path)),
        "GPU": lambda: (
            gpu + 'extern "C" int go() { return engine::cuda::Run(); }',
            core(gpu.replace("();", "() { return 1; }")),
            core(HAS_RUN),
        ),
    }[kind]()
    host, wheel = engine(tmp_path, present), extension(tmp_path, text, built)
    assert outcomes(tmp_path / "site", host, wheel, check="pass") == [False, False]
    result = checked(wheel, beside=host)
    errors = [f for f in findings(result) if f["severity"] == "error"]
    assert {f["code"] for f in errors} == {"version-mismatch"}
    assert words in errors[0]["evidence"][0]


@pytest.mark.parametrize(
    ("outside", "severity"), [("libmore.so", "error"), ("libcore_gpu.so", "warning")]
)
def test_only_what_may_be_a_part_of_the_host_leaves_a_doubt(outside, severity, installed, tmp_path):
    installed(engine(tmp_path, core(HAS_RUN.replace("Run", "Walk"))))
    wheel = extension(tmp_path, CALLS_RUN, core(HAS_RUN), core("", name=outside))
    assert (severity, "version-mismatch") in codes(checked(wheel))


def test_no_requirement_is_fetched_for_a_well_known_library(index, tmp_path):
    engine(index)
    ssl = core('extern "C" void SSL_new() {}', name="libsecure-0123abcd.so")
    assert not checked(extension(tmp_path, "", ssl, files={f"demo.libs/{ssl.name}": ssl}))[
        "targets"
    ]
    assert not (tmp_path / "cache/wheels").exists()


def test_a_cached_release_serves_for_what_is_bundled_but_not_for_what_is_linked(
    index, tmp_path, monkeypatch
):
    engine(index, core(name="libother.so"))
    rare = core("int Rare() { return 1; }", name="librare-0123abcd.so")
    bundling = extension(tmp_path / "a", "", rare, files={f"demo.libs/{rare.name}": rare})
    first = checked(bundling)
    with monkeypatch.context() as patched:
        patched.setattr("tfrepair.hosts.download.pip_for", lambda *_, **__: pytest.fail("pip ran"))
        assert checked(bundling) == first
    engine(index, version="2.0")
    result = checked(extension(tmp_path / "b", READS_MODE, core()))
    assert [(t["host"], t["version"]) for t in result["targets"]] == [("engine", "2.0")]


@pytest.mark.slow
def test_a_release_that_only_holds_the_name_does_not_fit(index, tmp_path):
    release_wheel(index, "0.0.0", "engine", {"engine/__init__.py": ""})
    engine(index)
    wheel = extension(tmp_path, READS_MODE, core(), requires=["engine>=0"])
    result = fixed(wheel, tmp_path, search=True)
    assert [target["version"] for target in result["targets"]] == ["1.0"]
    assert checked(wheel, matrix=True)["pins"][0]["suggested"].startswith("engine>=1.0")


def test_of_several_extras_one_with_a_bound_counts():
    requires = map(Requirement, ['engine; extra == "any"', 'engine==1.0; extra == "built"'])
    wanted = wanted_by(requires, Platform("elf", "x86_64"), None, profile_of("engine"))
    assert (wanted.extra, wanted.requirement) == ("built", "engine==1.0")


@pytest.mark.parametrize("scope", ['extern "C"', "namespace engine"])
@pytest.mark.parametrize("linked", [False, True])
def test_a_plugin_is_not_linked_to_what_only_an_extra_brings(linked, scope, installed, tmp_path):
    """The program that loads it has those symbols too, and the package may not be installed."""
    host = core(f"{scope} {{ int get_mode() {{ return 1; }} }}")
    installed(engine(tmp_path, host))
    text = f"{scope} {{ int get_mode(); int go() {{ return get_mode(); }} }}"
    files = {"demo/_other.so": library(text, "-Wl,--no-as-needed", host)} if linked else {}
    wheel = extension(tmp_path, text, requires=['engine; extra == "fast"'], files=files)
    (result,) = tfrepair.fix(wheel, wheel_dir=tmp_path / "out", jobs=1, search=False)["wheels"]
    op = unpack(result["output"], tmp_path / "site") / "demo/_op.so"
    loads = f"ctypes.CDLL({str(host)!r}, ctypes.RTLD_GLOBAL); ctypes.CDLL({str(op)!r})"
    run(sys.executable, "-c", f"import ctypes; {loads}")
    assert "demo/_op.so" not in [change["library"] for change in result["changes"]]


def old_abi(folder):
    own = compile_mini(GCC, source(folder, HAS_RUN), "-D_GLIBCXX_USE_CXX11_ABI=0")
    return GCC.link(folder / "old" / CORE, own, f"-Wl,-soname,{CORE}")


@pytest.mark.slow
def test_the_matrix_and_the_pin(index, tmp_path):
    older = core(HAS_RUN.replace("Run", "Walk"))
    for version, file in (("1.0", older), ("2.0", core(HAS_RUN)), ("3.0", core(HAS_RUN))):
        engine(index, file, version=version)
    result = checked(extension(tmp_path, CALLS_RUN, core(HAS_RUN)), matrix=True)
    assert [target["version"] for target in result["targets"]] == ["1.0", "2.0", "3.0"]
    assert result["pins"][0]["suggested"] == "engine>=2.0,<3.1"
    assert "beside engine 1.0, where it cannot work" in result["findings"][0]["message"]


def test_a_host_that_is_not_required_gets_a_warning(tmp_path):
    result = checked(extension(tmp_path, READS_MODE, core(), requires=()), beside=engine(tmp_path))
    (finding,) = result["findings"]
    assert (finding["severity"], finding["code"]) == ("warning", "loose-pin")
    assert finding["at_source"] == "declare Requires-Dist: engine"


def test_a_requirement_that_cannot_be_read_is_not_passed_over_in_silence(tmp_path, monkeypatch):
    def unreachable(name, *_):
        raise tfrepair.support.errors.TargetError(f"pip cannot list {name}")

    monkeypatch.setattr("tfrepair.hosts.download._list", unreachable)
    result = checked(extension(tmp_path, READS_MODE, core()))
    warnings = [f["evidence"] for f in result["findings"] if f["severity"] == "warning"]
    assert warnings == [["pip cannot list engine"]]


def test_no_tensorflow_is_fetched_for_a_wheel_that_shows_no_sign_of_it(tmp_path):
    (result,) = tfrepair.fix(colliding(tmp_path), wheel_dir=tmp_path / "out", verify=True)["wheels"]
    assert (result["status"], result["targets"]) == ("unchanged", [])
    assert "--tensorflow" in result["findings"][0]["at_source"]
    assert [each["passed"] for each in result["verifications"]] == [True]
    assert not (tmp_path / "cache/wheels").exists()


def as_engine(name, *flags):
    """A part of the miniature framework, in another namespace."""
    return compile_mini(GCC, name, "-Dtensorflow=engine", *flags)


@pytest.mark.parametrize("style", ["exported", "symbolic", "version-script"])
def test_a_copy_of_its_protobuf_is_shared(style, installed, tmp_path):
    table = "-Ddescriptor_table_tensorflow_2fop_5fdef_2eproto=descriptor_table_op_5fdef_2eproto"
    copy = [as_engine(name, table) for name in ("runtime.cc", "messages.cc")]
    own = GCC.link(tmp_path / CORE, *copy, as_engine("core.cc", table), f"-Wl,-soname,{CORE}")
    text = "CHECK(go) { OpDef m; return m.name == LookInside().empty_string; }"
    objects = [as_engine(source(tmp_path, text), table)]
    op = GCC.link_copy(
        tmp_path / "b/_op.so", objects, copy, style, "-Wl,--no-as-needed", own, keep="go"
    )
    host = installed(engine(tmp_path, own))
    wheel = make_wheel(tmp_path, {"demo/_op.so": op}, requires=["engine==1.0"])
    check = "assert op.go() & 1"
    assert outcomes(tmp_path / "before", host, wheel, check=check)[0] is False
    result = fixed(wheel, tmp_path, verify=True)
    (split,) = (f for f in findings(result) if f["code"] == "split-runtime")
    assert (split["component"], split["repair"]) == ("host-messages", "share")
    assert outcomes(tmp_path / "after", host, result["output"], check=check) == BOTH


def test_a_copy_that_a_global_host_would_capture_is_isolated(installed, tmp_path):
    codec = 'extern "C" int checksum() {{ return {}; }}'
    own = core(STATE + codec.format(1))
    host = installed(engine(tmp_path, own, globally=True))
    text = (
        codec.format(7)
        + 'extern "C" int get_mode(); extern "C" int go() { return get_mode() + checksum(); }'
    )
    wheel = extension(
        tmp_path, text.replace("int checksum", "__attribute__((noipa)) int checksum"), own
    )
    check = "assert (op.go(), engine.lib.checksum()) == (7, 1)"
    assert outcomes(tmp_path / "before", host, wheel, check=check)[0] is False
    result = fixed(wheel, tmp_path)
    assert ("error", "exposed-copy") in codes(result)
    assert outcomes(tmp_path / "after", host, result["output"], check=check) == BOTH


@pytest.mark.slow
def test_verify_runs_it_beside_its_host(tmp_path):
    host, wheel = engine(tmp_path), extension(tmp_path, READS_MODE, core())
    (verification,) = valid(tfrepair.verify(wheel, beside=host))["wheels"][0]["verifications"]
    ran = {each["order"]: each["outcome"] for each in verification["runs"]}
    assert ran == {"host-first": "passed", "wheel-first": "error"}
    assert fixed(wheel, tmp_path, beside=host, verify=True)["verifications"][0]["passed"]


@pytest.mark.slow
def test_beside_fetches_a_host_without_its_requirements(index, tmp_path):
    engine(index, requires=["gigabytes"])
    result = checked(extension(tmp_path, READS_MODE, core()), beside="engine")
    assert result["targets"][0]["reason"] == "--beside engine"


def test_a_download_shows_its_size_and_its_progress():
    said = []
    transfer = Transfer(said.append)
    for line in (
        "  Downloading engine-1.0-py3-none-any.whl.metadata (1 kB)",
        "Downloading https://example.org/a/engine-1.0%2Bcpu-py3-none-any.whl (191.8 MB)",
        "Progress 0 of 191794682",
        "Progress 96000000 of 191794682",
    ):
        transfer.read(line + "\n")
    assert said == ["downloading engine 1.0+cpu: 191.8 MB", "engine 1.0+cpu: 96 of 192 MB"]
    assert (said[1].done, said[1].total) == (96, 192)
