"""What is recorded of a program, and that nothing of it outlives the watch."""

import os
import sys
from pathlib import Path

import pytest

from tests.support import failures as f
from tfrepair.observe.program import Program
from tfrepair.observe.watch import watch


def watched(code, limit=120, **options):
    return watch(Program((sys.executable, "-S", "-c", code)), limit, closely=True, **options)


def test_loads_flags_bindings_and_failures_of_children_too():
    lender = f.c("int lent() { return 1; }").resolve()
    user = f.c("int lent(); int use() { return lent(); }").resolve()
    child = f"import ctypes; ctypes.CDLL('{lender}', ctypes.RTLD_GLOBAL); ctypes.CDLL('{user}')"
    run = watched(f"""import ctypes, os, subprocess, sys
for name in ("libabsent.so.7", "{user}"):
    try: ctypes.CDLL(name)
    except OSError: pass
subprocess.run([sys.executable, "-S", "-c", {child!r}], check=True)
if not os.fork():
    ctypes.CDLL("{lender}"); os._exit(0)
os.wait()
""")
    (parent,) = (image for image in run.images if image.failures)
    assert run.passed and [each.message for each in parent.failures] == [
        "libabsent.so.7: cannot open shared object file",
        f"{user}: undefined symbol: lent",
    ]
    (started,) = (image for image in run.images if str(user) in image.loaded)
    flags = [(each.path, each.is_global) for each in started.openings[-2:]]
    assert flags == [(str(lender), True), (str(user), False)]
    assert started.bindings[str(user), str(lender)] == ["lent"]
    (forked,) = (image for image in run.images if image.parent and str(lender) in image.loaded)
    assert forked.parent is parent and str(lender) not in parent.loaded


@pytest.mark.parametrize(
    ("body", "before", "outcome"),
    [
        ("return *(volatile int*)0;", "", "crash"),
        ("return *(volatile int*)0;", "import faulthandler; faulthandler.enable()", "crash"),
        ("int (*volatile none)() = 0; return none() + 1;", "", "crash"),
        ("for (;;) asm(\"\");", "import signal; signal.alarm(2)", "hang"),
        ("for (;;) asm(\"\");", "", "hang"),
    ],
)  # fmt: skip
def test_the_native_frames_and_the_python_line(body, before, outcome):
    library = f.c(f"int fail() {{ {body} }}").resolve()
    limit = 5 if (outcome, before) == ("hang", "") else 120
    run = watched(f"import ctypes\nx = ctypes.CDLL('{library}')\n{before}\nx.fail()", limit)
    (stop,) = run.stops
    assert run.outcome == outcome and stop.lines[0].line == 4
    assert str(library) in [frame.path for frame in stop.frames]


def test_a_crash_in_a_thread_of_a_child():
    run = watched("""import ctypes, os, threading
if not os.fork():
    threading.Thread(target=lambda: ctypes.string_at(1)).start()
    threading.Event().wait()
raise SystemExit(-os.waitstatus_to_exitcode(os.wait()[1]))
""")
    assert (run.outcome, run.status, run.stops[0].signal) == ("error", 11, "SIGSEGV")
    assert run.stops[0].lines[0].function == "string_at"


def test_a_signal_that_the_program_handles_is_no_crash():
    code = "import os, signal; signal.signal(11, lambda *_: print('on')); os.kill(os.getpid(), 11)"
    shown = []
    run = watched(code, output=shown.append)
    assert run.passed and not run.stops and b"".join(shown) == b"on\n"


def test_not_even_a_daemon_is_left_running():
    run = watched("""import subprocess
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)""")
    assert run.passed and not Path(f"/proc/{int(run.output)}").exists()


def test_a_report_has_no_argument_or_variable():
    variables = {"API_TOKEN": "hunter2hunter2", "HOME": os.sep, "USER": "somebody"}
    program = Program(("python", "-m", "tool", "--key=abc123xyz", "plainsecret"), variables)
    said = "somebody gave hunter2hunter2 abc123xyz plainsecret https://me:pw@example.org/"
    assert str(program) == "python -m tool ..."
    assert program.discreetly(said) == (
        "somebody gave <omitted> <omitted> <omitted> https://<omitted>@example.org/"
    )
