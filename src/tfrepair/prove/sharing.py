"""Carrying out a `Share`: relink everything if that can be proved, else only what is exported."""

from collections.abc import Mapping
from dataclasses import dataclass

from tfrepair.model import Names, Outcome, Share, mark
from tfrepair.prove.graph import DECODERS
from tfrepair.prove.image import Image, Redirect, Relinking, Use
from tfrepair.prove.proof import RELINK_AT_SOURCE, prove
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.names import demangle


@dataclass(frozen=True)
class Decision:
    relinking: Relinking
    marks: Names
    outcome: Outcome

    @property
    def slots(self) -> list[Redirect]:
        """The pointers that the rewritten code needs the loader to fill."""
        return sorted(set(self.relinking.code.values()))


def decide(image: Image, share: Share) -> Decision:
    obstacle = "a sibling registers the same .proto or flag in its own copy"
    complete = share.linker_bound or bool(share.hidden_components)
    if share.relink:
        try:
            names = share.exported | share.hidden
            relinking = prove(image, names, share.strong, share.roots, complete=complete)
            write_stubs(image, relinking, dict.fromkeys(relinking.code.values(), 0), 0)
        except UnsafeRepair as refusal:
            if share.linker_bound or not complete:
                raise
            obstacle = refusal.reason
        else:
            return _decision(share, relinking, "retired", ())
    relinking = prove(image, share.exported, share.strong, share.roots, complete=False)
    return _decision(share, relinking, "left", (f"its hidden copy stays in use: {obstacle}",))


def _decision(share: Share, relinking: Relinking, fate: str, notes: tuple[str, ...]) -> Decision:
    count = len(relinking.code) + len(relinking.data) + len(relinking.thread_bases)
    marks = frozenset(mark(fate, component) for component in share.hidden_components)
    return Decision(relinking, marks, Outcome(tuple(relinking.retired.values()), count, notes))


def write_stubs(
    image: Image, relinking: Relinking, slots: Mapping[Redirect, int], start: int
) -> tuple[bytes, dict[int, bytes]]:
    """The new code to load at `start`, and the bytes to put at each address of the old."""
    machine = DECODERS[image.arch]
    stubs = bytearray()
    patches: dict[int, bytes] = {}
    jumps: dict[Redirect, int] = {}  # all calls of one function share its stub
    for reference, redirect in sorted(relinking.code.items(), key=lambda item: item[0].site):
        code = image.read(reference.site, reference.size)
        free = start + len(stubs)
        at = jumps.setdefault(redirect, free) if reference.use is Use.BRANCH else free
        try:
            changed, stub = machine.rewrite(code, reference, slots[redirect], at)
        except UnsafeRepair as refusal:
            reason = (
                f"at {reference.site:#x}, which uses {demangle(redirect.name)}: {refusal.reason}"
            )
            raise UnsafeRepair(reason, RELINK_AT_SOURCE) from None
        patches |= changed
        if at == free:
            stubs += stub
    return bytes(stubs), patches
