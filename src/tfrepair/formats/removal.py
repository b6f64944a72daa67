"""What `--shrink` takes out of one library."""

from typing import NamedTuple

from tfrepair.formats.spans import Spans

# `int3`, and on aarch64 the word 0, which is `udf`.
TRAP = {"x86_64": 0xCC, "aarch64": 0}


class Removal(NamedTuple):
    """Addresses that nothing can reach any more. Nothing else moves."""

    code: Spans  # becomes traps
    data: Spans  # becomes zeros
    slots: Spans  # pointers that only removed code used, which the loader need not fill

    @property
    def everything(self) -> Spans:
        return self.code | self.data | self.slots
