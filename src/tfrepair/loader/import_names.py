"""The `import` statement that loads a library, read from the package's source."""

from tfrepair.facts.tensorflow import PACKAGE
from tfrepair.loader.installation import Library
from tfrepair.loader.loads import Loads
from tfrepair.packages.import_time import imported_with
from tfrepair.packages.installed import Installed

_INIT = "/__init__.py"


def import_name(package: Installed, member: str = "") -> str | None:
    """Return the name by which users import a package: that of `member`, if it has several."""
    if package.is_tensorflow:
        return PACKAGE
    own, top = package.key.replace("-", "_"), member.partition("/")[0].partition(".")[0]

    def rank(name: str) -> tuple[bool, bool, bool, int, str]:
        return name.startswith("_"), name != top, name.lower() != own, len(name), name

    name = min(package.tops, key=rank, default=None)
    # Importing a namespace package loads nothing.
    inner = (m for m in package.loading_code if m.startswith(f"{name}/") and m.endswith(_INIT))
    return min(inner, key=len, default=name or "").removesuffix(_INIT).replace("/", ".") or None


def module_name(library: Library) -> str | None:
    """Return the dotted name by which a library can be imported, if it can."""
    parts = [*library.member.split("/")[:-1], library.file_name.partition(".")[0]]
    return ".".join(parts) if library.is_module and all(map(str.isidentifier, parts)) else None


def loading_import(loads: Loads, package: Installed, library: Library) -> str | None:
    """Return a module of the package that is sure to load the library, if one is known.

    It is the package's own name, unless that leaves the library for later.
    """
    if package.is_tensorflow:
        return PACKAGE
    loaders = loads.roots_for(package, library)
    modules = set(filter(None, map(module_name, loaders)))
    top = import_name(package, library.member)
    if top and not modules.isdisjoint(imported_with(package, top)):
        return top
    return min(modules, key=lambda name: (len(name), name), default=None)


def is_first_to_load(loads: Loads, package: Installed, library: Library) -> bool:
    """Return False if the package is seen to import another that can load the library earlier."""
    loaders = loads.roots_for(package, library)
    own = set(map(module_name, loaders))
    others = {top for other in loads.loaded_by[library] for top in other.tops} - package.tops
    for name in imported_with(package, import_name(package) or ""):
        if name in own:
            break
        if name in others:
            return False
    return True
