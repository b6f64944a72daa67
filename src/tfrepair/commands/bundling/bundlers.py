"""The bundlers' command lines. Each leaves the hosts' libraries out."""

import calendar
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tfrepair.commands.bundling.exclusions import excluded_paths, is_excluded, is_glob
from tfrepair.commands.bundling.touch_up import correct_data_rpaths
from tfrepair.commands.common.loading import native_members
from tfrepair.commands.common.results import Bundling
from tfrepair.facts.libraries import LIBRARY_NAME
from tfrepair.facts.tensorflow import ENGINE_DEPENDENCY, LIBRARY_GLOBS, library_role
from tfrepair.hosts.target import Target
from tfrepair.model import Binary
from tfrepair.packages.wheel.archive import Wheel, open_wheel
from tfrepair.report.types import BundlingReport
from tfrepair.support.errors import InputError, ToolError
from tfrepair.support.patterns import regex
from tfrepair.support.programs import complaint, find_program, run_program
from tfrepair.support.progress import Progress

_FOR_ONE_TOOL = regex(r"(auditwheel|delocate|delvewheel)(?:-wheel)?:")


def bundle(
    tool: str,
    wheel: Wheel,
    binaries: Sequence[Binary],
    choices: Bundling,
    scratch: Path,
    progress: Progress,
    hosts: Sequence[Target] = (),
) -> tuple[Wheel, BundlingReport]:
    """Run `tool` into a private folder: on failure, auditwheel leaves an unrepaired wheel there."""
    folder = scratch / "bundled"
    linked = sorted({name for binary in binaries for name in binary.needed})
    needed = [name.rpartition("/")[2] for name in linked]
    exclude = list(choices.exclude)
    # A wheel that links TensorFlow's C library has its own engine, which must come whole.
    if not any(map(ENGINE_DEPENDENCY.match, needed)):
        exclude += [*LIBRARY_GLOBS, *filter(library_role, linked)]
    exclude += _of_hosts(hosts, linked, tool)
    if tool == "auditwheel":
        # Nothing follows on an architecture that tfrepair does not read, so the symbols can go now.
        command = _auditwheel(choices, exclude) + ["--strip"] * (choices.strip and not binaries)
    elif tool == "delvewheel":
        command = _delvewheel(
            choices, exclude, has_host=bool(hosts) or any(map(library_role, needed))
        )
    else:
        libraries = sorted({binary.member for binary in binaries})
        command = _delocate(choices, exclude, excluded_paths(wheel, libraries, exclude, scratch))
    command += [f"--lib-sdir={choices.lib_sdir}"] * bool(choices.lib_sdir)
    command += _other_arguments(tool, choices.arguments)
    variables = _variables(tool, wheel)
    done = run_program(*command, "-w", folder, wheel.path.absolute(), variables=variables)
    for line in (done.stdout + done.stderr).splitlines() if choices.verbose else ():
        progress(f"{tool}: {line}")
    if done.returncode:
        raise ToolError(f"{tool} failed: {complaint(done)} (-v shows all that it said)")
    outputs = list(folder.glob("*.whl"))
    if len(outputs) != 1:
        raise ToolError(f"{tool} wrote {len(outputs)} wheels, not one")
    try:
        bundled = open_wheel(outputs[0])
        libraries = [*native_members(bundled), *filter(LIBRARY_NAME.search, bundled.members)]
        added = sorted(set(libraries) - wheel.members.keys())
    except InputError as error:
        raise ToolError(f"{tool} wrote a wheel that cannot be read: {error}") from None
    if tool == "auditwheel" and added:
        bundled = correct_data_rpaths(bundled, added, choices)
    if tool == "delocate-wheel":
        _require_found(done.stderr, exclude)
    return bundled, {"tool": tool, "wheel": bundled.path.name, "added": added}


def _of_hosts(hosts: Sequence[Target], linked: Sequence[str], tool: str) -> list[str]:
    """Return the names of the hosts' libraries, which another that is bundled may link too."""
    names: set[str] = set()
    for host in hosts:
        names.update(filter(host.claims, linked), host.passed_on)
        names.update(name for x in host.index.libraries for name in (x.name, x.file_name))
    # delocate takes any part of a path, and libc10.dylib is the end of libmylibc10.dylib.
    start = "/" * (tool == "delocate-wheel")
    return sorted(name if "/" in name else start + name for name in names)


def _variables(tool: str, wheel: Wheel) -> dict[str, str]:
    """A bundler dates what it changes by the clock, unless it is given a date."""
    newest = max(entry.date_time for entry in wheel.entries)
    date = calendar.timegm((newest[0], min(max(newest[1], 1), 12), *newest[2:]))
    variables = {"SOURCE_DATE_EPOCH": os.environ.get("SOURCE_DATE_EPOCH", "").strip() or str(date)}
    if tool == "auditwheel":  # it looks for patchelf on PATH
        folders = (str(Path(find_program("patchelf")).parent), os.environ.get("PATH", os.defpath))
        variables["PATH"] = os.pathsep.join(folders)
    return variables


def _other_arguments(tool: str, words: Sequence[str]) -> list[str]:
    """The words for every bundler, and those that start with this one's name and a colon."""
    matches = ((word, _FOR_ONE_TOOL.match(word)) for word in words)
    return [w[m.end() :] if m else w for w, m in matches if not m or tool.startswith(m[1])]


def _auditwheel(choices: Bundling, exclude: Sequence[str]) -> list[str]:
    """It reads AUDITWHEEL_PLAT itself. It is not asked to strip: the repair needs the symbols."""
    command = [find_program("auditwheel"), *["-v"] * (choices.verbose > 1), "repair"]
    if choices.plat:
        command.append(f"--plat={choices.plat}")
    command += ["--only-plat"] * choices.only_plat
    if choices.compression is not None:
        command += ["-z", str(choices.compression)]
    return command + [f"--exclude={pattern}" for pattern in exclude]


def _delocate(choices: Bundling, exclude: Sequence[str], resolved: Sequence[str]) -> list[str]:
    """It wants to find even a library that it excludes, and the host may not be installed."""
    command = [find_program("delocate-wheel", "delocate"), "--ignore-missing-dependencies"]
    command += ["-v"] * choices.verbose
    if choices.require_archs:
        command.append(f"--require-archs={choices.require_archs}")
    if version := choices.require_target_macos_version:
        command.append(f"--require-target-macos-version={version}")
    plain = [pattern for pattern in exclude if not is_glob(pattern)]
    return command + [f"--exclude={part}" for part in dict.fromkeys([*plain, *resolved])]


def _require_found(log: str, exclude: Sequence[str]) -> None:
    """delocate was told to go on without missing libraries, but only excluded ones may be."""
    for path in re.findall(r"^(.+) not found:$", log, re.MULTILINE):
        if not is_excluded(path, exclude):
            raise ToolError(f"delocate-wheel cannot find {path}: install it, or --exclude it")


def _delvewheel(choices: Bundling, exclude: Sequence[str], *, has_host: bool) -> list[str]:
    """`tf.load_op_library` does not search the folder that delvewheel adds.

    So a plain DLL's dependencies stay as they are, and a wheel that links a host keeps the
    system's C++ runtime, which the host needs anyway.
    """
    command = [find_program("delvewheel"), "repair", "--ignore-existing"]
    command += ["--exclude=msvcp140*.dll"] * has_host
    command += ["-v"] * choices.verbose + ["--strip"] * choices.strip
    command += [f"--add-path={paths}" for paths in choices.add_path]
    # It reads a pattern as a file's name, and refuses one that could only be another system's.
    names = [pattern for pattern in exclude if not re.search(r"[/?]", pattern)]
    return command + [f"--exclude={pattern}" for pattern in (*names, *choices.no_dll)]
