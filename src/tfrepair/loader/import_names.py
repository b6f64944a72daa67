"""The `import` statement that loads a library, read from the package's source."""

from collections.abc import Iterator

from tfrepair.facts.tensorflow import PACKAGE
from tfrepair.loader.global_scope import is_tensorflow
from tfrepair.loader.installation import Installation, Library
from tfrepair.packages.installed import Package
from tfrepair.packages.python_imports import always_imported

_MOST_FILES = 60  # that are followed from one import


def import_name(package: Package, member: str = "") -> str | None:
    """Return the name by which users import a package: that of `member`, if it has several."""
    if is_tensorflow(package):
        return PACKAGE
    own, top = package.key.replace("-", "_"), member.partition("/")[0]

    def rank(name: str) -> tuple[bool, bool, bool, int, str]:
        return name.lower() != own, name.startswith("_"), name != top, len(name), name

    return min(package.tops, key=rank, default=None)


def module_name(library: Library) -> str | None:
    """Return the dotted name by which a library can be imported, if it can."""
    parts = [*library.member.split("/")[:-1], library.file_name.partition(".")[0]]
    return ".".join(parts) if library.is_module and all(map(str.isidentifier, parts)) else None


def loading_import(installation: Installation, package: Package, library: Library) -> str | None:
    """Return a module of the package that is sure to load the library, if one is known.

    It is the package's own name, unless that leaves the library for later.
    """
    if is_tensorflow(package):
        return PACKAGE
    loaders = (x for x in installation.of[package] if library in installation.scope(x))
    modules = set(filter(None, map(module_name, loaders)))
    top = import_name(package, library.member)
    if top and not modules.isdisjoint(imported_with(package, top)):
        return top
    return min(modules, key=lambda name: (len(name), name), default=None)


def is_first_to_load(installation: Installation, package: Package, library: Library) -> bool:
    """Return False if the package is seen to import another that can load the library earlier."""
    loaders = (x for x in installation.of[package] if library in installation.scope(x))
    own = set(map(module_name, loaders))
    others = {top for other in installation.loaded_by[library] for top in other.tops} - package.tops
    for name in imported_with(package, import_name(package) or ""):
        if name in own:
            break
        if name in others:
            return False
    return True


def imported_with(package: Package, module: str) -> Iterator[str]:
    """Yield what importing one of this package's modules is seen to import, in Python's order."""
    pending, seen, budget = _with_parents(module)[::-1], set(), _MOST_FILES
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        yield name
        stem = name.replace(".", "/")
        for member in (f"{stem}/__init__.py", f"{stem}.py"):
            if budget and name.partition(".")[0] in package.tops and package.has(member):
                budget -= 1
                found = always_imported(member, (package.site / member).read_bytes())
                pending += [each for imported in found for each in _with_parents(imported)][::-1]


def _with_parents(module: str) -> list[str]:
    parts = module.split(".")
    return [".".join(parts[: length + 1]) for length in range(len(parts))]
