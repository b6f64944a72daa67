"""The new code, and the patches to the old, that send references through slots."""

from collections.abc import Callable, Mapping

from tfrepair.isa.aarch64 import rewrite as aarch64
from tfrepair.isa.x86_64 import rewrite as x86_64
from tfrepair.model.references import Reference, Use
from tfrepair.model.relinking import Redirect
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.names import demangle

_REWRITERS = {"x86_64": x86_64.rewrite, "aarch64": aarch64.rewrite}


def write_stubs(
    arch: str,
    read: Callable[[int, int], bytes],
    references: Mapping[Reference, Redirect],
    slots: Mapping[Redirect, int],
    start: int,
) -> tuple[bytes, dict[int, bytes]]:
    """Return the new code to load at `start`, and the bytes to put at each address of the old."""
    stubs = bytearray()
    patches: dict[int, bytes] = {}
    jumps: dict[Redirect, int] = {}  # all calls of one function share its stub
    for reference, redirect in sorted(references.items(), key=lambda item: item[0].site):
        code = read(reference.site, reference.size)
        free = start + len(stubs)
        at = jumps.setdefault(redirect, free) if reference.use is Use.BRANCH else free
        try:
            changed, stub = _REWRITERS[arch](code, reference, slots[redirect], at)
        except UnsafeRepair as refusal:
            reason = (
                f"at {reference.site:#x}, which uses {demangle(redirect.name)}: {refusal.reason}"
            )
            raise UnsafeRepair(reason) from None
        patches |= changed
        if at == free:
            stubs += stub
    return bytes(stubs), patches
