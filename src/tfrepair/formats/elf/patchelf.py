"""The edits that patchelf makes: sonames, dependencies, rpaths and renamed symbols."""

import errno
import re
from pathlib import Path

from tfrepair.model import Edit
from tfrepair.support.errors import UnsafeRepair
from tfrepair.support.heap import trim_heap
from tfrepair.support.programs import find_program, run_program


def is_needed(edit: Edit) -> bool:
    links = edit.add_needed or edit.replace_needed or edit.remove_needed or edit.name
    return bool(links or edit.rename or edit.keep_loaded) or edit.rpaths is not None


def run(file: Path, edit: Edit, *, old_style_rpath: bool) -> None:
    """One call for everything, as each call appends another copy of the tables."""
    arguments = [word for name in edit.add_needed for word in ("--add-needed", name)]
    for old, new in edit.replace_needed.items():
        arguments += ["--replace-needed", old, new]
    arguments += [word for name in edit.remove_needed for word in ("--remove-needed", name)]
    arguments += ["--set-soname", edit.name] if edit.name else []
    # It has no option for DF_1_NODELETE, but this adds the entry that is to hold it.
    arguments += ["--no-default-lib"] * edit.keep_loaded
    if edit.rpaths is not None:
        # DT_RPATH is inherited by dependencies and DT_RUNPATH is not, so the kind is kept.
        # A DT_RUNPATH would also end what a library without either inherits.
        arguments += ["--force-rpath"] * old_style_rpath + ["--set-rpath", ":".join(edit.rpaths)]
    # patchelf reads the file that an argument starting with @ names.
    if any(word.startswith("@") for word in arguments):
        raise UnsafeRepair("a dependency or rpath starts with @, which patchelf cannot be given")
    if edit.rename:
        if any(re.search(r"[\s@]", name, re.ASCII) for name in edit.rename):
            raise UnsafeRepair(
                "a symbol to rename holds a space or @, which patchelf cannot be given"
            )
        names = file.with_suffix(".names")
        names.write_text("".join(f"{a} {b}\n" for a, b in sorted(edit.rename.items())), "latin-1")
        arguments += ["--rename-dynamic-symbols", str(names)]
    trim_heap()  # patchelf takes twice the size of the file
    done = run_program(find_program("patchelf"), *arguments, file)
    if done.returncode:
        cause = done.stderr.strip().splitlines() or [f"exit code {done.returncode}"]
        if re.search(r"No space left|File too large|quota", cause[-1]):
            raise OSError(errno.ENOSPC, cause[-1].rpartition(": ")[2])
        raise UnsafeRepair(f"patchelf could not edit it: {cause[-1].replace(str(file), 'it')}")
