"""What the proof can ask of an instruction set."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tfrepair.isa.aarch64 import scan as aarch64_scan
from tfrepair.isa.aarch64 import steps as aarch64_steps
from tfrepair.isa.aarch64 import sweep as aarch64_sweep
from tfrepair.isa.steps import Convention, Stepper
from tfrepair.isa.x86_64 import scan as x86_scan
from tfrepair.isa.x86_64 import steps as x86_steps
from tfrepair.isa.x86_64 import sweep as x86_sweep
from tfrepair.isa.x86_64.shapes import Scanner
from tfrepair.model.references import Code, Scan

Column = NDArray[np.int64]
_PIECE = 1 << 18
_MARGIN = 8  # whole aarch64 instructions, and more than x86_64's sweep reads around a site


@dataclass(frozen=True)
class Machine:
    scan: Callable[[Code, int, int], Scan]
    stub_slot: Callable[[Code, int], int | None]
    stepper: Stepper
    convention: Convention
    suspects: Callable[[bytes, int], tuple[Column, Column]]
    slack: int  # how far past a suspect's target the real one may lie
    plain_references: Callable[[bytes, int], Iterator[tuple[int, int]]]
    anchors: bool  # compilers reach several objects of one file by offsets from one address

    def sweep(self, image: Code, spans: Iterable[range]) -> Iterator[tuple[Column, Column]]:
        """Yield the `suspects` of these spans in pieces: a sweep needs many times their size."""
        for span in spans:
            code = image.read(span.start, len(span))
            for offset in range(0, len(code), _PIECE):
                first, start = max(offset - _MARGIN, 0), span.start + offset
                piece = code[first : offset + _PIECE + _MARGIN]
                sites, targets = self.suspects(piece, span.start + first)
                own = (sites >= start) & (sites < start + _PIECE)
                yield sites[own], targets[own]


MACHINES = {
    "x86_64": Machine(
        Scanner().scan,
        x86_scan.stub_slot,
        x86_steps,
        x86_steps.SYSTEM_V,
        x86_sweep.suspects,
        x86_sweep.SLACK,
        x86_sweep.plain_references,
        anchors=False,
    ),
    "aarch64": Machine(
        aarch64_scan.scan,
        aarch64_scan.stub_slot,
        aarch64_steps,
        aarch64_steps.CONVENTION,
        aarch64_sweep.suspects,
        aarch64_sweep.SLACK,
        aarch64_sweep.plain_references,
        anchors=True,
    ),
}
