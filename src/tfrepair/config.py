"""Settings, from `[tool.tfrepair]`, `TFREPAIR_*` variables, options and the API's arguments."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, cast

from tfrepair.model import Component, Strategy
from tfrepair.support.errors import TfrepairError
from tfrepair.support.toml import look_up, read_toml

StrPath = str | os.PathLike[str]
StrategyName = Literal["auto", "isolate", "share"]

# `repair-refused` is not among them: a repair that cannot be shown safe is never made.
IGNORABLE = (
    *("exposed-copy", "split-runtime", "missing-dependency", "unresolved-import", "missing-rpath"),
    "grafted-host",
    *("private-copy", "grafted-tensorflow", "plugin-double-load", "version-mismatch", "loose-pin"),
    *("signature-replaced", "faulty-metadata", "not-examined", "unused-debug-file"),
    *("shared-registry", "other-distribution"),
    *("captured-symbols", "soname-clash", "merged-state", "static-libstdcxx", "pybind11-type"),
    *("missing-library", "missing-symbol", "missing-version", "shadowed-release"),
)
PROJECT_FILE = "pyproject.toml"
_PREFIX = "TFREPAIR_"
_OTHER_VARIABLES = ("TFREPAIR_CACHE_DIR", "TFREPAIR_CONFIG")
_SYNONYMS = {"targets": "tensorflow", "output": "wheel-dir", "platform": "plat"}
_BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


class Settings(TypedDict, total=False):
    tensorflow: StrPath | Sequence[StrPath]
    beside: StrPath | Sequence[StrPath]
    separate_pybind11: bool
    project: StrPath
    search: bool
    strategy: StrategyName
    libraries: Mapping[str, StrategyName]
    components: Mapping[str, StrategyName]
    keep: Sequence[str]
    ignore: Sequence[str]
    debug_files: Sequence[StrPath]
    jobs: int
    strict: bool
    wheel_dir: StrPath
    bundle: bool
    plat: str
    exclude: Sequence[str]
    require_archs: str
    only_plat: bool
    lib_sdir: str
    add_path: Sequence[StrPath]
    no_dll: Sequence[str]
    require_target_macos_version: str
    bundler_args: Sequence[str]
    strip: bool
    shrink: bool
    compression: int
    verify: bool
    script: StrPath
    ops: Sequence[str]
    skip: Sequence[str]
    timeout: float
    dependencies: bool


class _Invalid(Exception):
    """Completes a sentence that starts with the setting's name."""


def _suggestion(word: str, known: Collection[str], synonyms: Mapping[str, str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(word, [*known, *synonyms], 1)
    if close:
        return f"did you mean {synonyms.get(close[0], close[0])}?"
    return f"choose from {', '.join(known)}"


def _text(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not (text := str(os.fspath(value)).strip()):
        raise _Invalid(f"must be text, not {value!r}")
    return text


def _boolean(value: object) -> bool:
    value = _BOOLEANS.get(value.strip().lower(), value) if isinstance(value, str) else value
    if not isinstance(value, bool):
        raise _Invalid(f"must be true or false, not {value!r}")
    return value


def _number(kind: type, low: float, high: float = math.inf) -> Callable[[object], object]:
    def read(value: object) -> object:
        try:
            if low <= (number := kind(str(value))) <= high and math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            pass
        noun = "a whole number" if kind is int else "a number"
        bounds = f"from {low} to {high}" if high < math.inf else f"of at least {low}"
        raise _Invalid(f"must be {noun} {bounds}, not {value!r}")

    return read


def _choice(known: Collection[str]) -> Callable[[object], str]:
    def read(value: object) -> str:
        if (text := _text(value)) not in known:
            raise _Invalid(f"cannot be {text}; {_suggestion(text, known, {})}")
        return text

    return read


def _rule(value: object) -> str:
    rule = _text(value)
    _choice(IGNORABLE)(rule.partition(":")[0])
    return rule


def _list(item: Callable[[object], str]) -> Callable[[object], object]:
    return lambda value: [*map(item, value if isinstance(value, list | tuple) else [value])]


def _strategies(key: Callable[[object], str]) -> Callable[[object], object]:
    def read(value: object) -> object:
        if not isinstance(value, Mapping):
            raise _Invalid("must be a table of names and strategies")
        if nested := [name for name, found in value.items() if isinstance(found, Mapping)]:
            raise _Invalid(f"has a table under {nested[0]}: put quotes around a name with a dot")
        return {key(name): _strategy(strategy) for name, strategy in value.items()}

    return read


_strategy = _choice([strategy.value for strategy in Strategy])
_LISTS = {
    **dict.fromkeys(("tensorflow", "keep", "debug_files", "exclude", "ops", "skip"), _list(_text)),
    **dict.fromkeys(("beside", "add_path", "no_dll", "bundler_args"), _list(_text)),
    "ignore": _list(_rule),
}
_TABLES = {
    "libraries": _strategies(_text),
    "components": _strategies(_choice([c.value for c in Component if c is not Component.RUNTIME])),
}
_READERS: dict[str, Callable[[object], object]] = {
    **_LISTS,
    **_TABLES,
    **dict.fromkeys(("search", "strict", "bundle", "strip", "verify", "dependencies"), _boolean),
    **dict.fromkeys(("wheel_dir", "plat", "require_archs", "script"), _text),
    **dict.fromkeys(("project", "lib_sdir", "require_target_macos_version"), _text),
    **dict.fromkeys(("only_plat", "shrink", "separate_pybind11"), _boolean),
    "strategy": _strategy,
    "jobs": _number(int, 1),
    "compression": _number(int, 0, 9),
    "timeout": _number(float, 1, 86400),
}


def validated(
    values: Mapping[str, object], where: str = "", spell: Callable[[str], str] = str
) -> Settings:
    """`spell` gives a setting's name as it is written in that place."""
    keys = {spell(key): key for key in sorted(_READERS)}
    settings = {}
    for name, value in values.items():
        if name not in keys:
            synonyms = {spell(wrong): spell(right) for wrong, right in _SYNONYMS.items()}
            hint = _suggestion(name, keys, synonyms)
            raise TfrepairError(f"{where}unknown setting {name}; {hint}")
        try:
            if value is not None:
                settings[keys[name]] = _READERS[keys[name]](value)
        except _Invalid as error:
            raise TfrepairError(f"{where}{name} {error}") from None
    return cast(Settings, settings)


def has_settings(path: Path) -> bool:
    return look_up(read_toml(path), "tool", "tfrepair") is not None


def from_file(path: Path) -> Settings:
    if (table := look_up(read_toml(path), "tool", "tfrepair")) is None:
        return {}
    if not isinstance(table, dict):
        raise TfrepairError(f"{path}: [tool.tfrepair] must be a table")
    where = f"{path}: [tool.tfrepair]: "
    settings = cast(dict[str, Any], validated(table, where, lambda key: key.replace("_", "-")))

    def beside(name: str) -> str:
        return str(path.parent / Path(name).expanduser())

    for key in settings.keys() & ("wheel_dir", "script", "project"):
        settings[key] = beside(settings[key])
    for key in settings.keys() & ("tensorflow", "beside", "debug_files", "add_path"):
        # What is no path stays as it is: it may be a requirement.
        settings[key] = [beside(s) if os.path.exists(beside(s)) else s for s in settings[key]]  # noqa: PTH110
    return cast(Settings, settings)


def from_variables(variables: Mapping[str, str]) -> Settings:
    """Items are separated by semicolons or lines: requirements hold commas, and paths spaces."""
    values: dict[str, object] = {}
    for key in _READERS:
        if (text := variables.get(_variable(key), "")).strip():
            items = [item for item in re.split(r"[;\n]", text) if item.strip()]
            table = dict(item.rpartition("=")[::2] for item in items)
            values[_variable(key)] = items if key in _LISTS else table if key in _TABLES else text
    return validated(values, "environment: ", _variable)


def unknown_variables(variables: Mapping[str, str]) -> list[str]:
    """A warning for each. It is no error: a workflow may have its own TFREPAIR_VERSION."""
    known = [*map(_variable, _READERS), *_OTHER_VARIABLES]
    words = {name.removeprefix(_PREFIX): name for name in known}
    words |= {wrong.upper(): _variable(right) for wrong, right in _SYNONYMS.items()}
    warnings = []
    for name in sorted(variables):
        if name.startswith(_PREFIX) and name not in known and variables[name].strip():
            from difflib import get_close_matches

            close = get_close_matches(name.removeprefix(_PREFIX), words, 1, cutoff=0.75)
            hint = f"; did you mean {words[close[0]]}?" if close else ""
            warnings.append(f"{name} is not one of tfrepair's settings, and is ignored{hint}")
    return warnings


def _variable(key: str) -> str:
    return _PREFIX + key.upper().replace("-", "_")
