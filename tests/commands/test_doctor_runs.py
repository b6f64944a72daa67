"""`doctor` with a program: the cause comes first, and a cure is kept only if it is seen to work."""

import json
import os
import re
import sys

import click
import pytest

import tfrepair
from tests.support import command
from tests.support import failures as f
from tests.support import packages as p
from tests.support.schema import valid
from tfrepair.report import html, markdown, terminal


def run(env, code, **options):
    return env.doctor(command=["python", "-c", code], **options)


def cause(document):
    finding = document["packages"][0]["findings"][0]
    assert (finding["severity"], finding["in_run"], document["exit_code"]) == ("error", "cause", 1)
    return finding


def seen_to_work(document):
    advice = document["packages"][0]["advice"]
    return {each["action"]: each["text"] for each in advice if "passed" in each["text"]}


def edited(document):
    return sorted(cure["name"] for cure in document["treatment"]["cures"])


@pytest.mark.parametrize("code", p.KINDS)
def test_each_collision_is_named_as_the_cause(code, tmp_path):
    env = p.Env.of(tmp_path / "env", *p.KINDS[code](tmp_path))
    finding = cause(run(env, p.script("one", "two")))
    assert finding["code"] == code and "two" in finding["message"]


def test_crash_below_a_library_that_only_passes_the_call_on(tmp_path):
    finding = cause(run(p.Env.of(tmp_path / "env"), "import ctypes\nctypes.CDLL(None).strlen(1)"))
    assert finding["code"] == "native-crash"
    assert re.search(r"SIGSEGV in [^,]*libc\.so", finding["message"])


def test_a_program_without_its_two_dashes():
    command.assert_one_line_error(
        command.tfrepair("doctor", "python"), "a program follows --script or --"
    )


def test_dry_run_does_not_say_that_nothing_was_found(tmp_path):
    env = p.Env.of(tmp_path / "env", *p.captured(tmp_path))
    assert "no collision would be left" in terminal.render(env.doctor(fix=True, dry_run=True))


def test_what_the_run_never_met_comes_after_the_cause(tmp_path):
    env = p.Env.of(tmp_path / "env", *p.captured(tmp_path), *f.crashing(tmp_path))
    document = run(env, "import user\nuser.answer()")
    finding, other = cause(document), document["packages"][1]["findings"][0]
    assert finding["code"] == "native-crash"
    assert "SIGSEGV in user 1.0's _ext.so (Explode())" in finding["message"]
    assert "Python was at <string>:2, in <module>" in finding["evidence"]
    assert any(line.startswith("ruled out: ") for line in finding["evidence"])
    assert (other["code"], other["severity"], other["in_run"]) == (
        "captured-symbols",
        "error",
        "unmet",
    )
    assert "no collision found" not in terminal.render(document)


def test_a_plain_exception_is_called_that_even_beside_a_collision(tmp_path):
    env = p.Env.of(tmp_path / "env", *p.captured(tmp_path))
    message = cause(run(env, "import one, two; undefined"))["message"]
    assert message.startswith("A plain Python exception") and "NameError" in message


@pytest.mark.parametrize(
    ("make", "code", "names", "remedy"),
    [
        (f.static_tls, "static-tls", ["two 1.0's _ext.so", "one 1.0"], "GLIBC_TUNABLES"),
        (f.two_openmp, "two-openmp", ["one 1.0's libomp", "two 1.0's libiomp5"], "KMP_DUPLICATE"),
        (f.foreign_plugin, "foreign-plugin", ["two 1.0's libQt5", "one 1.0's libqxcb"], "QT_QPA"),
    ],
)
def test_where_no_edit_helps_only_what_worked_is_advised(make, code, names, remedy, tmp_path):
    env = p.Env.of(tmp_path / "env", *make(tmp_path))
    original, document = env.snapshot(), run(env, p.script("one", "two"), fix=True)
    finding, advised = cause(document), seen_to_work(document)
    assert finding["code"] == code and all(name in finding["message"] for name in names)
    assert remedy in advised["variable"] and "import-order" not in advised
    assert env.snapshot() == original


def test_an_order_of_imports_is_advised_once_it_has_worked(tmp_path):
    env = p.Env.of(tmp_path / "env", *f.program_made_global(tmp_path, "two"))
    for info in env.site.glob("*.dist-info"):
        (info / "RECORD").unlink()  # another package manager's, so it cannot be edited
        (info / "top_level.txt").write_text(info.name.partition("-")[0])
    document = run(env, f.OPENS_GLOBALLY + p.script("two"), fix=True)
    assert seen_to_work(document)["import-order"].startswith("import two before anything else")


def test_a_module_for_another_numpy(tmp_path):
    env = p.Env.of(tmp_path / "env", *f.older_numpy(tmp_path))
    document = run(env, "import user; user.answer()")
    assert "user 1.0's _ext.so was built for NumPy 1" in cause(document)["message"]
    assert "pip install 'numpy<2'" in p.advice(document, "pin")[0]


def test_a_cure_by_experiment_disturbs_nobody_and_is_undone(tmp_path):
    """Every run notes whether the environment itself had been changed by then."""
    env = p.Env.of(tmp_path / "env", *f.program_made_global(tmp_path, "two", "unused"))
    assert env.doctor(strict=True)["packages"] == []
    note = f"""import glob
print(len(glob.glob("{env.site}/*/tfrepair-undo")), file=open("{tmp_path}/notes", "a"), flush=True)
"""
    original, code = env.snapshot(), note + f.OPENS_GLOBALLY + p.script("two")
    document = run(env, code, fix=True)
    *experiments, last = (tmp_path / "notes").read_text().split()
    assert len(experiments) >= 9 and set(experiments) == {"0"} and last == "1"
    assert (document["exit_code"], edited(document)) == (0, ["two"])
    assert document["treatment"]["found"][0]["findings"][0]["in_run"] == "cause"
    assert run(env, code)["run"]["outcome"] == "passed"
    env.doctor(undo=True)
    assert env.snapshot() == original


def test_two_causes_need_two_edits_and_a_third_suspect_gets_none(tmp_path):
    env = p.Env.of(tmp_path / "env", *f.program_made_global(tmp_path, "two", "three", "idle"))
    env.pad("one")
    (env.site / "one-1.0.dist-info/RECORD").rename(env.site / "one-1.0.dist-info/gone")
    (env.site / "one-1.0.dist-info/top_level.txt").write_text("one")
    document = run(env, f.OPENS_GLOBALLY + "import idle\n" + p.script("two", "three"), fix=True)
    assert (document["exit_code"], edited(document)) == (0, ["three", "two"])


@pytest.mark.parametrize("is_real", [False, True])
def test_a_failure_that_comes_and_goes(is_real, tmp_path):
    """One run in three fails: through the collision, or whatever is edited."""
    env = p.Env.of(tmp_path / "env", *f.program_made_global(tmp_path, "two"))
    code = f"""{f.OPENS_GLOBALLY}import two
with open("{tmp_path}/count", "ab") as file:
    turn = file.tell(); file.write(b"x")
assert turn % 3 or ({is_real} and two.answer() == 42)
"""
    original, document = env.snapshot(), run(env, code, fix=True)
    assert (document["exit_code"] == 0) == is_real == (env.snapshot() != original)
    assert is_real or not seen_to_work(document)


def test_a_healthy_program_gets_no_error_and_no_edit(tmp_path):
    env = p.Env.of(tmp_path / "env", *f.program_made_global(tmp_path, "two"))
    original, document = env.snapshot(), run(env, p.script("one", "two"), fix=True, strict=True)
    assert (document["exit_code"], document["packages"], env.snapshot()) == (0, [], original)


def test_a_proved_error_is_repaired_though_the_run_never_meets_it(tmp_path):
    env = p.Env.of(tmp_path / "env", *p.captured(tmp_path))
    assert run(env, "import one", fix=True)["exit_code"] == 0 and env.passes("one", "two")


@pytest.mark.parametrize("start", ["python", "script", "shell"])
def test_a_command_shows_its_environment_and_is_cured(start, tmp_path):
    env = p.Env.of(tmp_path / "env", *f.program_made_global(tmp_path, "two"))
    tool = env.folder / "bin/tool"
    tool.write_text(f"#!{env.python}\nprint('at work')\n{f.OPENS_GLOBALLY}{p.script('two')}")
    tool.chmod(0o755)
    words = {
        "python": ["python", tool],
        "script": ["tool"],
        "shell": ["sh", "-c", f"python {tool}"],
    }
    variables = {"PATH": f"{env.python.parent}:{os.environ['PATH']}"}
    done = command.tfrepair("doctor", "--fix", "--json", "--", *words[start], env=variables)
    document = valid(json.loads(done.stdout))
    assert (done.returncode, document["environment"]) == (0, str(env.python))
    assert edited(document) and done.stderr.count("at work\n") == 1


def test_a_command_that_escapes_the_view_gets_no_unproved_edit(tmp_path):
    env = p.Env.of(tmp_path / "env", *f.program_made_global(tmp_path, "two"))
    (script := tmp_path / "x.py").write_text(f.OPENS_GLOBALLY + p.script("two"))
    original = env.snapshot()
    document = env.doctor(command=["sh", "-c", f"{env.python} {script}"], fix=True)
    assert "a path of its own" in document["treatment"]["left"][0]["reason"]
    assert env.snapshot() == original and cause(document)["code"] == "captured-symbols"


def test_the_reports_draw_the_run_and_keep_its_secrets(tmp_path, monkeypatch):
    env = p.Env.of(tmp_path / "env", *p.captured(tmp_path))
    monkeypatch.setenv("SERVICE_TOKEN", "s3cr3t-of-the-environment")
    code = "import os, sys, one, two; raise SystemError(sys.argv[1], os.environ['SERVICE_TOKEN'])"
    document = env.doctor(command=["python", "-c", code, "s3cr3t-argument"])
    (crossing,) = document["run"]["processes"][0]["crossings"]
    assert (crossing["user"]["package"], crossing["provider"]["package"]) == ("two 1.0", "one 1.0")
    assert not crossing["linked"] and "_ZN5codec7ReleaseEv" in crossing["symbols"]
    page = html.render(document)
    assert "Who loaded what" in page and "References that crossed" in page
    texts = (json.dumps(document), markdown.render(document), terminal.render(document))
    assert not any("s3cr3t" in click.unstyle(text) for text in (page, *texts))


def test_a_program_that_cannot_be_started(tmp_path):
    command.assert_one_line_error(command.tfrepair("doctor", "--", "no-such-tool"), "cannot run")
    command.assert_one_line_error(command.tfrepair("doctor", "--"), "give a command")
    command.assert_one_line_error(command.tfrepair("doctor", "true"), "extra argument")
    with pytest.raises(tfrepair.TfrepairError, match="list of words"):
        tfrepair.doctor(sys.executable, command="python x.py")


def saying(folder, name, statement, text=""):
    module = p.extension(text, "42")
    return p.package(folder, name, module, source=f"import ctypes\n{p.IMPORTS}{statement}")


def test_a_package_that_refuses_anothers_copy_of_a_library(tmp_path):
    text = 'const char* volatile release = "libtree 2.9";'
    refusal = "raise RuntimeError('libtree version mismatch')"
    wheels = saying(tmp_path, "one", "", text), saying(tmp_path, "two", refusal, text)
    finding = cause(run(p.Env.of(tmp_path / "env", *wheels), "import one, two"))
    assert finding["code"] == "release-mismatch"
    assert finding["message"].startswith("two 1.0 does not accept one 1.0")


def test_a_library_that_find_library_does_not_find(tmp_path):
    wheel = saying(tmp_path, "one", "raise ImportError('Unable to find codes shared library')")
    finding = cause(run(p.Env.of(tmp_path / "env", wheel), "import one"))
    assert finding["message"].startswith("one 1.0 does not find the library codes.")


def test_a_module_that_is_there_only_for_another_python(tmp_path):
    files = {"one/_core.cpython-37m-x86_64-linux-gnu.so": p.codec(1)}
    wheel = p.package(tmp_path, "one", p.codec(1), files, "import one._core")
    finding = cause(run(p.Env.of(tmp_path / "env", wheel), "import one"))
    assert finding["code"] == "bad-library" and "only for cpython-37m" in finding["message"]


def test_one_name_in_a_registry_that_is_shared_on_purpose(tmp_path):
    text = """extern "C" int dprintf(int, const char*, ...); extern "C" void abort();
extern "C" int add(const char* name) {
  static bool known;
  if (known) { dprintf(2, "File already exists in database: %s\\n", name); abort(); }
  return known = true;
}"""
    registry = p.native(text, "-Wl,-soname,libregistry.so")
    text = 'extern "C" int add(const char*); static int added = add("shape.proto");'
    module = p.extension(text, "42", registry, "-Wl,-rpath,$ORIGIN")
    wheels = (
        p.package(tmp_path, name, module, {f"{name}/libregistry.so": registry})
        for name in ("one", "two")
    )
    finding = cause(run(p.Env.of(tmp_path / "env", *wheels), "import one, two"))
    assert "two 1.0's _ext.so and one 1.0's _ext.so each register shape.proto" in finding["message"]


@pytest.mark.parametrize(
    ("make", "body", "code"),
    [
        (f.other_soname, "import user", "missing-library"),
        (f.crashing, "import user; user.answer()", "native-crash"),
        (f.crashing, "print('libz.so.9: cannot open shared object file'); 1 / 0", "program-failed"),
    ],
)
def test_under_pytest(make, body, code, tmp_path, monkeypatch):
    env = p.Env.of(tmp_path / "env", *make(tmp_path))
    (tmp_path / "test_it.py").write_text(f"def test_it():\n    {body}\n")
    start = f"import sys; sys.path += {sys.path!r}; import pytest; sys.exit(pytest.main())"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    finding = cause(env.doctor(command=["python", "-c", start, "test_it.py"]))
    assert finding["code"] == code and ("user 1.0" in finding["message"]) == ("user" in body)


def test_a_library_that_no_search_path_leads_to_gets_an_rpath(tmp_path):
    inner = f.named("libinner.so", "int inner() { return 42; }")
    outer = f.named("libouter.so", "int inner(); int run() { return inner(); }", inner)
    files = {"user/lib/libouter.so": outer, "user/lib/libinner.so": inner}
    env = p.Env.of(tmp_path / "env", p.package(tmp_path, "user", p.calling("run", outer), files))
    assert "where it does not look" in cause(run(env, p.script("user")))["message"]
    assert run(env, p.script("user"), fix=True)["exit_code"] == 0 and env.passes("user")


def test_a_fork_after_openmp(tmp_path):
    text = """#include <omp.h>
static int work() {
  int sum = 0;
  #pragma omp parallel num_threads(2) reduction(+:sum)
  sum += 21;
  return sum;
}"""
    module = p.extension(text, "work()", "-fopenmp")
    env = p.Env.of(tmp_path / "env", p.package(tmp_path, "user", module))
    code = "import os, user; user.answer(); os.wait() if os.fork() else user.answer()"
    finding = cause(run(env, code, timeout=5))
    assert finding["code"] == "unsafe-fork" and "libgomp" in finding["message"]


def test_a_module_without_its_entry_point(tmp_path):
    wheel = p.package(tmp_path, "one", f.c("int other() { return 1; }"))
    message = cause(run(p.Env.of(tmp_path / "env", wheel), "import one"))["message"]
    assert message.startswith("one 1.0's _ext.so loads, but cannot be imported")


def test_a_regex_parser_of_the_other_abi(tmp_path):
    text = """#include <regex>
static int work() { return 41 + std::regex_match("abc", std::regex("[[:alpha:]]{3}")); }"""
    modules = (p.extension(text, "work()", "-O0", f"-D_GLIBCXX_USE_CXX11_ABI={n}") for n in (0, 1))
    wheels = (p.package(tmp_path, *pair) for pair in zip(("one", "two"), modules, strict=True))
    env = p.Env.of(tmp_path / "env", *wheels)
    code = """import os, sys
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
import one
sys.setdlopenflags(os.RTLD_NOW)
import two
assert two.answer() == 42"""
    finding = cause(run(env, code))
    assert finding["code"] == "captured-symbols" and "_Scanner" in finding["message"]
    assert "built for the old C++ ABI" in finding["evidence"][0]
    assert run(env, code, fix=True)["exit_code"] == 0
