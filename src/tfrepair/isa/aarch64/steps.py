"""aarch64: each instruction's effect on an address in a register, from capstone's text."""

import re
from functools import lru_cache

from tfrepair.isa.aarch64.scan import CONDITIONAL, WRITES_NOTHING, destination, disassembler
from tfrepair.isa.flow import Access, Move, Step
from tfrepair.model.references import Code

ARGUMENTS = tuple(f"x{number}" for number in range(8))
RESULT = "x0"

_MEMORY = re.compile(
    r"\[(x\d+|sp)(?:, #(-?\w+)|, ([xw]\d+)(?:, \w+(?: #(\d))?)?)?\](?:(!)|, (?:#(-?\w+)|(x\d+)))?"
)
_REGISTER = re.compile(r"\b([xw])(\d+)\b")
_CONSTANT = re.compile(r"x\d+, (x\d+), #(\w+)(, lsl #12)?$")
_ATOMIC = ("cas", "swp", "ldadd", "ldclr", "ldeor", "ldset")
_MULTIPLY_ADD = ("madd", "msub", "smaddl", "umaddl", "smsubl", "umsubl")


def step(code: Code, site: int) -> tuple[int, Step] | None:
    for _, size, mnemonic, text in disassembler().disasm_lite(code.read(site, 4), site, 1):
        return size, _effect(mnemonic, text)
    return None


@lru_cache(maxsize=1 << 14)
def _effect(name: str, text: str) -> Step:
    if name.startswith("ret"):
        return Step(keeps=(RESULT, "x1"), continues=False)
    if name in ("brk", "udf"):
        return Step(continues=False)
    if name == "bl" or name.startswith("blr"):
        return Step((), (RESULT,), calls=True, target=destination(text) if name == "bl" else None)
    if name == "b" or name.startswith(CONDITIONAL):
        return Step(jumps=True, target=destination(text), continues=name != "b")
    if name.startswith("br"):
        return Step(jumps=True, continues=False)
    if name.startswith("prf"):
        return Step()
    if memory := _MEMORY.search(text):
        return _access(name, text, memory)
    first, _, rest = text.partition(", ")
    sources = tuple(f"x{number}" for size, number in _REGISTER.findall(rest) if size == "x")
    if name.startswith(WRITES_NOTHING):
        return Step(compares=(first, *sources))
    written = _REGISTER.fullmatch(first)
    overwrites = (f"x{written[2]}",) if written else ()
    if not written or written[1] == "w":
        return Step((), overwrites, keeps=() if written else sources)
    if name in ("mov", "csel"):
        return Step(tuple(Move(first, source) for source in sources), overwrites)
    if name in ("add", "adds", "sub", "subs"):
        sign = 1 if name.startswith("add") else -1
        if constant := _CONSTANT.match(text):
            addend = sign * int(constant[2], 0) << (12 if constant[3] else 0)
            return Step((Move(first, constant[1], addend),), overwrites)
        terms = sources if sign > 0 and "#" not in rest else sources[:1]
        moves = tuple(Move(first, term, None, True) for term in terms)
        return Step(moves, overwrites, compares=sources[1:] if sign < 0 else ())
    if name in _MULTIPLY_ADD:
        return Step(tuple(Move(first, term, None, True) for term in sources[-1:]), overwrites)
    return Step((), overwrites, keeps=sources)


def _access(name: str, text: str, memory: re.Match[str]) -> Step:
    base, constant, index, shift, updates, step_by, step_register = memory.groups()
    displacement = int(constant or "0", 0)
    stride = 1 << int(shift or 0) if index else 0
    stores = name.startswith("st")
    bases = (base, index) if stride == 1 else (base,)
    accesses = tuple(
        Access(b, displacement, stride, stores or name.startswith(_ATOMIC)) for b in bases
    )
    operands = _REGISTER.findall(text[: memory.start()])
    registers = tuple(f"x{number}" for _, number in operands)
    whole = tuple(f"x{number}" for size, number in operands if size == "x")

    moves, overwrites = [], [] if stores else [*registers]
    if updates or step_by or step_register:
        moves.append(Move(base, base, int(step_by or constant or "0", 0), bool(step_register)))
        overwrites.append(base)
    elif base in ("sp", "x29") and not index:
        for number, register in enumerate(whole):
            slot = f"{base}{displacement + 8 * number:+}"
            moves.append(Move(slot, register) if stores else Move(register, slot))
            overwrites += [slot] if stores else []
    return Step(tuple(moves), tuple(overwrites), accesses, whole if stores else ())
