"""Which of a package's libraries it may put in the global scope itself. These are only doubts."""

from tfrepair.diagnose.case import Case, Draft
from tfrepair.facts.libraries import is_bundled
from tfrepair.model import Binary
from tfrepair.packages.openings import stem


def may_load_globally(case: Draft) -> bool:
    """Return whether anything in the package could pass RTLD_GLOBAL to dlopen."""
    return case.facts.openings.asks_for_global or any(_openers(case))


def may_be_global(case: Draft, library: Binary) -> bool:
    """Return whether it may open this library globally, or one that loads it."""
    openings, openers = case.facts.openings, _openers(case)
    if not (openers or openings.made_global):
        return False

    def is_opened(root: Binary) -> bool:
        name, others = stem(root.member), openers - {root}
        if name in openings.named and not root.is_module and others:
            return True
        return name in openings.made_global or any(name in map(stem, b.may_open) for b in others)

    return any(is_opened(root) for root in case.loader.loaded_by[library] if not root.executable)


def _openers(case: Draft) -> set[Binary]:
    """Return the project's own libraries that call dlopen, and not visibly without that flag.

    Embedded code such as SQLite's calls it too, for files that only a user names.
    """
    return {
        binary
        for binary in case.binaries
        if "dlopen" in binary.imports and not binary.opens_only_locally
        if not (binary.executable or is_bundled(binary.member))
        if not (isinstance(case, Case) and case.contents[binary].copies)
    }
