"""The stage between planning and writing."""

from tfrepair.formats.image import Image
from tfrepair.formats.macho.memory import MachOImage
from tfrepair.formats.pe.memory import PeImage
from tfrepair.model import Share
from tfrepair.prove.macho import Attribution
from tfrepair.prove.pe import PeProof
from tfrepair.prove.sharing import Decision, decide


def prove_share(image: Image, share: Share) -> Decision:
    """Return the edits that carry out `share`, or raise UnsafeRepair."""
    if isinstance(image, PeImage):
        return PeProof(image, share).decision
    if not isinstance(image, MachOImage):
        return decide(image, share)
    attribution = Attribution(image, share)
    attribution.infer_units()
    decision = decide(image, share)
    attribution.check(decision[0])
    return decision
