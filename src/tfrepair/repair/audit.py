"""Comparing an edited library with the plan."""

from tfrepair.model import NO_NAMES, Binary, Edit
from tfrepair.symbols.names import examples


def unplanned_change(before: Binary, after: Binary, edit: Edit) -> str | None:
    """Return how the edited library differs from what the edit should have made, or None."""
    shared = edit.share.exported if edit.share else NO_NAMES
    renamed = frozenset(edit.rename.values())
    exports = before.exports - edit.hide - shared - edit.rename.keys() | edit.alias
    needed = [edit.replace_needed.get(n, n) for n in before.needed if n not in edit.remove_needed]
    imports = NO_NAMES if edit.share and edit.share.shrink else before.imports
    lost = exports - after.exports or imports - after.imports - edit.rename.keys()
    if lost:
        return f"it lost {examples(lost)}"
    if stayed := after.exports - exports - renamed - edit.guard:
        return f"it still exports {examples(stayed)}"
    if gained := after.imports.difference(before.imports, renamed, edit.rebind):
        return f"it now imports {examples(gained)}"
    if set(after.needed) != {*needed, *edit.add_needed}:
        return f"its dependencies became {', '.join(after.needed)}"
    if strange := set(after.qualifiers.values()).difference(
        before.qualifiers.values(), after.needed
    ):
        return f"its symbols now name {', '.join(sorted(strange))}"
    if after.registries != {edit.registries.get(key, key) for key in before.registries}:
        return f"its pybind11 keys became {', '.join(sorted(after.registries))}"
    if after.name != (before.name if edit.name is None else edit.name or None):
        return f"its name became {after.name}"
    if after.rpaths != (before.rpaths if edit.rpaths is None else edit.rpaths):
        return f"its rpath became {':'.join(after.rpaths)}"
    return None
