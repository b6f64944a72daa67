"""The script behind `Host`. It has only the standard library, and forks for each request."""

import ctypes
import gc
import json
import os
import runpy
import signal
import sys
from functools import cache


def serve(request, names, read_bindings, answers):
    """Answer each step as it ends, so that a crash loses only the later ones."""

    def say(*answer):
        os.write(answers, json.dumps(answer).encode() + b"\n")

    signal.alarm(request["timeout"])
    sys.path[:0] = request["paths"]
    for label, code in request["steps"]:
        try:
            exec(code, names)
            say("step", label, "")
        except Exception as error:
            say("step", label, f"{type(error).__name__}: {error}")
    say("bindings", read_bindings(request["slots"]))


def main():
    reader, prelude, log = sys.argv[1:]
    answers = os.dup(1)
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    read_bindings, names = runpy.run_path(reader)["read_bindings"], {}
    exec(prelude, names)
    leave, compiled = ctypes.CDLL(None).exit, cache(lambda code: compile(code, "<step>", "exec"))
    gc.freeze()  # or a collection would copy every page
    for line in sys.stdin:
        request = json.loads(line)
        request["steps"] = [(label, compiled(code)) for label, code in request["steps"]]
        os.truncate(log, 0)
        if not (child := os.fork()):
            serve(request, names, read_bindings, answers)
            if not sys.flags.no_site:
                return
            # Without packages, only the libraries' finalisers matter, and Python's cost most.
            leave(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        os.write(answers, b'\n["exit", %d]\n' % code)


main()
