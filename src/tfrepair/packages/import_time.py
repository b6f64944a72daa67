"""What importing an installed package is seen to run. The source is read, and never run."""

from collections.abc import Iterator
from functools import lru_cache

from tfrepair.packages.installed import Installed
from tfrepair.packages.preloads import Preload, Source
from tfrepair.packages.python_imports import always_imported, parse

_MOST_FILES = 200  # that are followed from one import


def imported_with(package: Installed, module: str, *, needed: bool = False) -> Iterator[str]:
    """Yield what importing one of this package's modules is seen to import, in Python's order."""
    return (name for name, _ in _imports(package, module, needed))


def _imports(
    package: Installed, module: str, needed: bool = False
) -> Iterator[tuple[str, str | None]]:
    """Yield each name with its file, if that is the package's."""
    pending, seen, budget = _with_parents(module)[::-1], set(), _MOST_FILES
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        stem, is_own = name.replace(".", "/"), name.partition(".")[0] in package.tops
        files = (f"{stem}/__init__.py", f"{stem}.py") if budget and is_own else ()
        yield name, (member := next(filter(package.has, files), None))
        if member:
            budget -= 1
            found = always_imported(member, package.source(member), needed=needed)
            pending += [each for imported in found for each in _with_parents(imported)][::-1]


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[: length + 1]) for length in range(len(parts))]


@lru_cache(maxsize=16)
def _files(package: Installed) -> frozenset[str]:
    found = (member for top in sorted(package.tops) for _, member in _imports(package, top))
    return frozenset(filter(None, found))


def runs_on_import(caller: Installed, package: Installed, preload: Preload) -> bool:
    """Return whether importing `caller` plainly reaches this place in `package`."""
    files = _files(caller)
    if preload.at_top:
        return caller is package and preload.file in files
    texts = {member: caller.source(member) for member in sorted(files)}
    # A function is followed by its name, into the files that name its module too.
    pending, seen = [(preload.file, name) for name in preload.functions], set()
    for file, function in pending:
        module = file.removesuffix(".py").removesuffix("/__init__").rpartition("/")[2]
        for member, text in texts.items():
            if (member, function) in seen or member == file:
                continue
            seen.add((member, function))
            is_near = module.encode() in text or file.endswith("/__init__.py")
            if is_near and function.encode() in text and (tree := parse(text)):
                at_top, functions = Source(member, tree).callers(function)
                if at_top:
                    return True
                pending += [(member, name) for name in functions]
    return False
