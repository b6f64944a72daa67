"""Runs in the Python under test: imports a wheel and its neighbours in one order, then a script.

It may be an old Python, and has no tfrepair. A neighbour's module that fails to import before the
wheel is there is no fault of the wheel's, and is left out of the other order.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import runpy
import sys
from pathlib import Path
from typing import Any


def load_wheel(plan: dict[str, Any]) -> None:
    for name in plan["modules"]:
        importlib.import_module(name)
    for file in plan["libraries"].values():
        ctypes.CDLL(file)


def import_neighbours(names: list[str]) -> list[str]:
    """Return those that could be imported."""
    working = []
    for name in names:
        try:
            importlib.import_module(name)
            working.append(name)
        except Exception as error:
            print(f"{name} cannot be imported by itself: {error}")
    return working


def main(plan_file: Path, order: str) -> None:
    plan = json.loads(plan_file.read_text())
    defined = {"tf": importlib.import_module("tensorflow")} if plan["tensorflow"] else {}
    if order == "neighbours-first":
        plan["neighbours"] = import_neighbours(plan["neighbours"])
        plan_file.write_text(json.dumps(plan))
    load_wheel(plan)
    for name in plan["neighbours"]:
        importlib.import_module(name)
    if plan["script"]:
        sys.argv[:] = [plan["script"]]
        runpy.run_path(plan["script"], {**defined, "libraries": plan["libraries"]}, "__main__")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
