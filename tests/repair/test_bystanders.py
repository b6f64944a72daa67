"""A cure leaves alone what worked. `one` is the cheaper side to edit, and `three` relies on it."""

import subprocess

import pytest

import tfrepair
from tests.support import packages as p
from tests.support.cache import run
from tests.support.command import findings, refused
from tests.support.mini import mini_tensorflow
from tests.support.packages import Env, found, package
from tests.support.wheels import make_wheel
from tfrepair.report import terminal

AFTER_ONE = f"import one\n{p.IMPORTS}"
TO_ONE = "-Wl,-rpath,$ORIGIN/../one"


def kit(release, *flags):
    text = f"""extern "C" {{ int level() {{ return {release}; }} int hook() {{ return {release}; }}
    int work() {{ return hook() + level(); }} }}"""
    return p.native(text, *flags)


def lending(folder, name, release):
    source = f"""import ctypes
library = ctypes.CDLL(__path__[0] + "/lib{name}.so", ctypes.RTLD_GLOBAL)
def answer(): return 42"""
    files = {f"{name}/__init__.py": source, f"{name}/lib{name}.so": own_kit(name, release)}
    return make_wheel(folder, files, name)


def own_kit(name, release):
    return kit(release, f"-Wl,-soname,lib{name}.so")


def leveled(folder):
    module = p.extension('extern "C" int level() { return 2; }', "level() + 40")
    return package(folder, "two", module)


def registry(slots, answer):
    text = f"""namespace kit {{ struct Registry {{ long count, slots[{slots}]; }};
    inline Registry& Get() {{ static Registry registry; return registry; }} }}"""
    return p.extension(text, answer)


def shared_variable(folder):
    one = package(folder, "one", registry(8, "(kit::Get().count = 42)"))
    source = f"import one\none.answer()\n{p.IMPORTS}"
    three = package(folder, "three", registry(8, "kit::Get().count"), None, source)
    return (
        one,
        package(
            folder,
            "two",
            registry(
                64,
                "kit::Get().slots[63] + 42",
            ),
        ),
        three,
    )


def weak_import(folder):
    module = p.extension('extern "C" int level() __attribute__((weak));', "level ? 42 : 0")
    three = package(folder, "three", module, None, AFTER_ONE, requires=["one"])
    return lending(folder, "one", 1), leveled(folder), three


def replaced_function(folder):
    source = (
        "import ctypes\ndef answer(): return ctypes.CDLL(__path__[0] + '/libone.so').work() + 40"
    )
    one = make_wheel(folder, {"one/__init__.py": source, "one/libone.so": own_kit("one", 1)}, "one")
    text = 'extern "C" int work(); extern "C" int hook() { return 41; }'
    module = p.extension(text, "work()", own_kit("one", 1), TO_ONE)
    return one, lending(folder, "two", 2), package(folder, "three", module, requires=["one"])


def undeclared_dependency(folder):
    """`three` has no rpath and no requirement, and `aside` comes first of those with the soname."""
    one, two = p.soname(folder)
    aside = make_wheel(folder, {"aside/libsolver.so.1": p.solver(1)}, "aside")
    return (
        one,
        two,
        package(folder, "three", p.calling("solve1", p.solver(1)), None, AFTER_ONE),
        aside,
    )


def soname_unlike_the_file(folder):
    """Another package has a file of that name, which nothing that `three` imports would load."""
    source = "import ctypes\nanswer = ctypes.CDLL(__path__[0] + '/libsolver-1.0.so').solve1"
    one = make_wheel(
        folder, {"one/__init__.py": source, "one/libsolver-1.0.so": p.solver(1)}, "one"
    )
    text = 'extern "C" int solve1() { return 7; } extern "C" int solve2() { return 42; }'
    newer = p.native(text, "-Wl,-soname,libsolver.so.1")
    two = package(folder, "two", p.calling("solve2", newer), {"two/libsolver.so.1": newer})
    module = p.calling("solve1", p.solver(1))
    return one, two, package(folder, "three", module, None, AFTER_ONE, requires=["one"])


def opens_itself(folder):
    text = """#include <dlfcn.h>
    extern "C" int solve1() { return dlopen("libsolver.so.1", RTLD_NOW | RTLD_NOLOAD) ? 42 : 0; }"""
    library = p.native(text, "-Wl,-soname,libsolver.so.1")
    one = package(folder, "one", p.calling("solve1", library), {"one/libsolver.so.1": library})
    three = make_wheel(folder, {"three.py": "from one import answer"}, "three")
    return one, p.soname(folder / "other")[1], three


def one_instance(folder):
    """Both bundle one library, and count on the loader to give them a single one of it."""
    library = p.native(
        'extern "C" int solve1() { static int n; return ++n; }', "-Wl,-soname,libsolver.so.1"
    )

    def bundling(name, answer, source):
        module = p.extension('extern "C" int solve1();', answer, library, "-Wl,-rpath,$ORIGIN")
        return package(folder, name, module, {f"{name}/libsolver.so.1": library}, source)

    one = bundling("one", "(solve1(), 42)", p.IMPORTS)
    three = bundling("three", "solve1() > 1 ? 42 : 0", f"import one\none.answer()\n{p.IMPORTS}")
    return one, p.soname(folder / "other")[1], three


def stateful(release):
    """A C library whose second release has a new function."""
    text = f'static int level; extern "C" void kit_init() {{ level = {21 * release}; }}\n'
    return text + f'extern "C" int kit_get{release}() {{ return level; }}\n'


def embedding(folder, name, release, source=p.IMPORTS):
    answer = f"(kit_init(), kit_get{release}() + {42 - 21 * release})"
    return package(folder, name, p.extension(stateful(release), answer), source=source)


def whole_copy(folder):
    """`three` runs all of `one`'s copy, and `two` has only some of its names."""
    three = embedding(folder, "three", 2)
    return embedding(folder, "one", 2, p.GLOBALLY), embedding(folder, "two", 1), three


RELIANCES = (
    *(shared_variable, weak_import, replaced_function),
    *(undeclared_dependency, soname_unlike_the_file, one_instance),
)


@pytest.mark.parametrize("build", RELIANCES)
def test_the_other_side_is_edited(build, tmp_path):
    env = Env.of(tmp_path / "env", *build(tmp_path))
    env.pad("two")
    assert env.passes("three")
    assert p.cured(env, "two") == ["two"]
    assert env.passes("three", "two") and env.passes("two", "three")


@pytest.mark.parametrize("build", RELIANCES)
def test_the_wheel_that_is_relied_on_is_refused(build, tmp_path):
    wheels = build(tmp_path)
    beside = Env.of(tmp_path / "env", *wheels).folder
    (wheel,) = tfrepair.fix(wheels[0], beside=beside, wheel_dir=tmp_path / "out", jobs=1)["wheels"]
    assert wheel["status"] == "refused"
    assert "repair-refused" in {finding["code"] for finding in findings(wheel, "remaining")}


def test_a_global_library_does_not_withdraw_half_of_a_copy(tmp_path):
    env = Env.of(tmp_path / "env", *whole_copy(tmp_path))
    env.pad("two")
    assert env.passes("one", "three") and not env.passes("one", "two")
    assert env.doctor(fix=True)["exit_code"] == 0 and env.passes("one", "two", "three")


def test_an_isolated_library_takes_no_half_from_a_third_package(tmp_path):
    one, two, three = (
        embedding(tmp_path, *each)
        for each in (("one", 2), ("two", 1, p.GLOBALLY), ("three", 2, p.GLOBALLY))
    )
    (wheel,) = tfrepair.fix(one, beside=two, wheel_dir=tmp_path / "out", jobs=1)["wheels"]
    env = Env.of(tmp_path / "env", wheel["output"], two, three)
    assert env.passes("two", "one") and env.passes("three", "one")


def test_a_program_of_another_package_keeps_its_symbols(tmp_path):
    (tmp_path / "tool.c").write_text("int level(void); int main(void) { return level() - 1; }")
    run("gcc", tmp_path / "tool.c", own_kit("one", 1), TO_ONE, "-o", tmp_path / "tool")
    three = make_wheel(tmp_path, {"three/tool": tmp_path / "tool"}, "three")
    env = Env.of(tmp_path / "env", lending(tmp_path, "one", 1), leveled(tmp_path), three)
    env.pad("two")
    (env.site / "three/tool").chmod(0o755)
    assert env.doctor(fix=True)["exit_code"] == 0 and env.passes("one", "two")
    assert subprocess.run([env.site / "three/tool"]).returncode == 0


@pytest.mark.parametrize("strict", [False, True])
def test_a_plugin_goes_on_sharing_its_hosts_state(strict, tmp_path):
    """Both compile one source file, with different flags."""
    text = """namespace kit { long entries[64], used;
    long Add(long n) { for (long i = 0; i < used; i++) if (entries[i] == n) return used;
      entries[used++] = n; return used; } }"""
    one = package(tmp_path, "one", p.extension(text, "(kit::Add(1), 42)"), source=p.GLOBALLY)
    module = p.extension(text, "kit::Add(2) + 40", "-O0")
    env = Env.of(tmp_path / "env", one, package(tmp_path, "three", module, None, AFTER_ONE))
    assert env.passes("one", "three")
    document = env.doctor(fix=True, strict=strict)
    assert found(document) == {("warning", "captured-symbols")} and env.passes("one", "three")


def test_a_file_of_two_packages_is_left_alone(tmp_path):
    one, two = p.soname(tmp_path)
    files = {"one/_ext.so": p.calling("solve1", p.solver(1)), "one/libsolver.so.1": p.solver(1)}
    env = Env.of(tmp_path / "env", one, two, make_wheel(tmp_path, files, "one_headless"))
    env.pad("two")
    original = env.snapshot()
    assert [cure["name"] for cure in env.doctor(fix=True)["treatment"]["cures"]] == ["two"]
    assert env.passes("one", "two")
    assert env.doctor(undo=True)["exit_code"] == 0 and env.snapshot() == original


@pytest.mark.parametrize("storage", ["", "thread_local"])
def test_a_variable_outside_any_namespace_keeps_its_guard(storage, tmp_path):
    def settings(name, slots):
        text = f"""#include <unistd.h>
        struct Settings {{ long pid = getpid(), slots[{slots}]; }};
        inline {storage} Settings settings;"""
        return package(tmp_path, name, p.extension(text, "settings.pid ? 42 : 0"))

    env = Env.of(tmp_path / "env", settings("one", 1), settings("two", 2))
    assert found(env.doctor(fix=True)["treatment"], "found") == {("error", "merged-state")}
    assert env.passes("one", "two") and env.passes("two", "one")


@pytest.mark.parametrize("looked_up", ["", "# _ZZN3kit3GetEvE8registry"])
def test_a_library_that_could_not_be_unloaded_stays_so(looked_up, tmp_path):
    text = """namespace kit { struct Registry { long count, slots[8]; };
    inline Registry& Get() { static Registry registry; return registry; } }
    extern "C" long next_id() { return ++kit::Get().count; }"""
    source = f"""import _ctypes, ctypes  {looked_up}
def next_id():
    library = ctypes.CDLL(__path__[0] + "/libids.so")
    try: return library.next_id()
    finally: _ctypes.dlclose(library._handle)
def answer(): return 41 - next_id() + next_id()"""
    files = {"one/__init__.py": source, "one/libids.so": p.native(text)}
    two = package(tmp_path, "two", registry(64, "kit::Get().slots[63] + 42"))
    env = Env.of(tmp_path / "env", make_wheel(tmp_path, files, "one"), two)
    env.pad("two")
    assert env.passes("one")
    assert [cure["name"] for cure in env.doctor(fix=True)["treatment"]["cures"]] == ["one"]
    assert env.passes("one") and env.passes("one", "two") and env.passes("two", "one")


MISSING = """#include <regex>
#include <system_error>
std::error_code Missing() { std::regex("a+"); return make_error_code(std::errc::io_error); }"""
RECOGNISES = "#include <system_error>\n#include <future>\nstd::error_code Missing();"
RECOGNISED = "Missing() == std::errc::io_error && std::thread::hardware_concurrency() ? 42 : 0"


def with_a_dynamic_helper(folder):
    helper = p.native(MISSING, "-Wl,-soname,libhelper.so")
    flags = ("-static-libstdc++", helper, "-Wl,-rpath,$ORIGIN")
    module = p.extension(f"{RECOGNISES}\n#include <regex>\nstd::regex own;", RECOGNISED, *flags)
    return (package(folder, "one", module, {"one/libhelper.so": helper}),)


def with_a_dynamic_user(folder):
    base = p.native(MISSING, "-static-libstdc++", "-Wl,-soname,libbase.so")
    one = make_wheel(folder, {"one/libbase.so": base}, "one")
    return one, package(folder, "three", p.extension(RECOGNISES, RECOGNISED, base, TO_ONE))


def test_a_user_of_another_packages_libstdcxx_goes_on_using_it(tmp_path):
    env = Env.of(
        tmp_path / "env", *with_a_dynamic_user(tmp_path), package(tmp_path, "two", p.streaming())
    )
    assert p.cured(env) == ["one"] and env.passes("two", "three") and env.passes("three", "two")


def test_a_libstdcxx_that_serves_a_dependency_is_not_isolated(tmp_path):
    env = Env.of(
        tmp_path / "env", *with_a_dynamic_helper(tmp_path), package(tmp_path, "two", p.streaming())
    )
    original, document = env.snapshot(), env.doctor(fix=True)
    assert document["exit_code"] == 1 and env.snapshot() == original and env.passes("one")
    assert "would get the system's instead" in " ".join(terminal.render(document).split())


def test_nor_one_whose_empty_string_a_sibling_shares(tmp_path):
    old = "-D_GLIBCXX_USE_CXX11_ABI=0"
    sibling = p.native("#include <string>\nstd::string Empty() { return {}; }", old)
    wheel = package(tmp_path, "one", p.streaming(old, "-static-libstdc++"), {"one/_b.so": sibling})
    (error,) = refused(wheel, mini_tensorflow().site, tmp_path / "out")
    assert "_b.so shares its libstdc++" in error["evidence"][-1]


def test_nor_is_it_hidden_for_tensorflow(tmp_path):
    (error,) = refused(*with_a_dynamic_helper(tmp_path), mini_tensorflow().site, tmp_path / "out")
    assert (error["code"], error["at_source"]) == ("static-libstdcxx", "link libstdc++ dynamically")
