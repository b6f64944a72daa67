"""Proving a `Share`: relink everything if that can be shown, else only what is exported."""

from dataclasses import replace

from tfrepair.formats.image import Image
from tfrepair.isa.stubs import write_stubs
from tfrepair.model import Share, mark
from tfrepair.model.relinking import Relinking
from tfrepair.prove.proof import RELINK_AT_SOURCE, prove
from tfrepair.support.errors import UnsafeRepair

Decision = tuple[Relinking, tuple[str, ...]]  # with notes for the report


def decide(image: Image, share: Share) -> Decision:
    obstacle = "a sibling registers the same .proto or flag in its own copy"
    complete = share.linker_bound or bool(share.hidden_components)
    if share.relink:
        try:
            names = share.exported | share.hidden
            relinking = prove(image, names, share.strong, share.roots, complete=complete)
            slots = dict.fromkeys(relinking.slots, 0)
            write_stubs(image.arch, image.read, relinking.code, slots, 0)
        except UnsafeRepair as refusal:
            if share.linker_bound or not complete:
                raise UnsafeRepair(refusal.reason, refusal.at_source or RELINK_AT_SOURCE) from None
            obstacle = refusal.reason
        else:
            return _marked(share, relinking, "retired"), ()
    relinking = prove(image, share.exported, share.strong, share.roots, complete=False)
    return _marked(share, relinking, "left"), (f"its hidden copy stays in use: {obstacle}",)


def _marked(share: Share, relinking: Relinking, fate: str) -> Relinking:
    return replace(relinking, marks=frozenset(mark(fate, c) for c in share.hidden_components))
