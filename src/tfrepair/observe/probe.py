"""One run of `verify`. It is started as a script by the target's Python, without tfrepair.

It reads a plan, and logs each step before taking it, so that a crash or a hang can be placed.
"""

from __future__ import annotations

import ctypes
import faulthandler
import json
import os
import runpy
import sys
import traceback
import types
from collections.abc import Callable
from functools import partial
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

_FLAGS_MODULE = "tensorflow.python.pywrap_dlopen_global_flags"


class Probe:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan = plan

    def log(self, **event: object) -> None:
        with Path(self.plan["log"]).open("a", encoding="ascii") as file:
            file.write(json.dumps(event) + "\n")

    def step(self, name: str, action: Callable[[], object]) -> bool:
        self.log(step=name)
        try:
            action()
        except BaseException as error:
            if isinstance(error, SystemExit) and not error.code:
                return True
            if not name.startswith("loading "):  # there the stack is only this file's
                traceback.print_exc(limit=-3)
            self.log(error=f"{name}: {type(error).__name__}: {error}".removesuffix(": "))
            return False
        return True

    def set_mode(self) -> None:
        """TensorFlow loads globally if it can import this module, and calls it to do so."""
        if not self.plan["modes_differ"]:
            return
        if self.plan["mode"] == "local":
            sys.modules[_FLAGS_MODULE] = None  # type: ignore[assignment]
        elif sys.platform != "win32":
            usual = sys.getdlopenflags()
            module = sys.modules[_FLAGS_MODULE] = types.ModuleType(_FLAGS_MODULE)
            vars(module).update(
                set_dlopen_flags=partial(sys.setdlopenflags, usual | ctypes.RTLD_GLOBAL),
                reset_dlopen_flags=partial(sys.setdlopenflags, usual),
            )

    def import_host(self) -> bool:
        name = self.plan["host"]["module"]
        return not name or self.step(f"importing {name}", partial(import_module, name))

    def of_host(self, role: str) -> Any:
        """Return the function that the host's profile names for this, if it names one."""
        host = self.plan["host"]
        return host[role] and attrgetter(host[role])(sys.modules[host["module"]])

    def registered_ops(self) -> set[str]:
        if self.plan["host"]["module"] == "tensorflow":
            return _tensorflow_ops()
        return set((self.of_host("list_ops") or set)())

    def libraries(self) -> None:
        first = self.plan["order"] == "wheel-first"
        for library in self.plan["libraries"] if first else ():
            # Windows has no rpath, so there a library cannot find its host by itself.
            # Nor can a loose one, which has no known place beside it.
            if not (library["links_host"] and (sys.platform == "win32" or self.plan["loose"])):
                self.step(f"loading {library['name']}", partial(_open, library["file"]))
        if not self.import_host():
            return
        known = self.registered_ops()
        for library in self.plan["libraries"]:
            load = _open if library["extension"] else self.of_host("load_ops") or _open
            if self.step(f"loading {library['name']}", partial(load, library["file"])):
                before, known = known, self.registered_ops()
                self.log(library=library["name"], ops=sorted(known - before))
        self.log(registered=sorted(known))

    def python(self) -> None:
        if self.plan["order"] != "wheel-first" and not self.import_host():
            return
        for name in self.plan["packages"]:
            if not self.step(f"importing {name}", partial(import_module, name)):
                return
        if self.import_host() and (script := self.plan["script"]):
            # Last, so that a source tree beside the script does not stand in for the wheel.
            sys.path.append(str(Path(script).parent))
            sys.argv[:] = [script]
            host, names = self.plan["host"], {"libraries": self.plan["loose"] or {}}
            if host["alias"]:
                names[host["alias"]] = sys.modules[host["module"]]
            self.step("running the script", partial(runpy.run_path, script, names, "__main__"))

    def read_bindings(self) -> None:
        """This comes last, so that lazy calls have been made, and no lookup disturbs the wheel."""
        read = runpy.run_path(str(Path(__file__).with_name("reading.py")))["read_bindings"]
        self.log(bindings=read(json.loads(Path(self.plan["slots"]).read_text("ascii"))))


def _open(file: str) -> None:
    if sys.platform == "win32":
        # What delvewheel's patch to the package's __init__.py would have done.
        for parent in Path(file).parents:
            for folder in parent.glob("*.libs") if parent.name == "site-packages" else ():
                os.add_dll_directory(str(folder))
    ctypes.CDLL(file)


def _tensorflow_ops() -> set[str]:
    api = import_module("tensorflow.python.client.pywrap_tf_session")
    ops = import_module("tensorflow.core.framework.op_def_pb2").OpList()
    buffer = api.TF_GetAllOpList()
    ops.ParseFromString(api.TF_GetBuffer(buffer))
    api.TF_DeleteBuffer(buffer)
    return {op.name for op in ops.op}


def main() -> None:
    probe = Probe(json.loads(Path(sys.argv[1]).read_text("ascii")))
    faulthandler.enable(all_threads=False)
    # This shows where it hangs, and ends it even if tfrepair has been killed.
    faulthandler.dump_traceback_later(probe.plan["timeout"], exit=True)
    probe.set_mode()
    if probe.plan["stage"] == "libraries":
        probe.libraries()
    else:
        probe.python()
    if probe.plan["slots"]:
        probe.step("reading the bindings", probe.read_bindings)
    probe.log(step="exiting", finished=True)


if __name__ == "__main__":
    main()
