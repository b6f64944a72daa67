"""aarch64: each instruction's effect on an address in a register, from capstone's text."""

import re
from dataclasses import replace
from functools import lru_cache

from tfrepair.isa.aarch64.scan import CONDITIONAL, WRITES_NOTHING, destination, disassembler
from tfrepair.isa.steps import Access, Convention, Move, Number, Step
from tfrepair.model.references import Code
from tfrepair.support.patterns import regex

RESULT = "x0"
_SCRATCH = [f"x{number}" for number in range(18)]
CONVENTION = Convention(tuple(_SCRATCH[:8]), RESULT, frozenset([*_SCRATCH, "x30"]))

_MEMORY = regex(
    r"\[(x\d+|sp)(?:, #(-?\w+)|, ([xw]\d+)(?:, \w+(?: #(\d))?)?)?\](?:(!)|, (?:#(-?\w+)|(x\d+)))?"
)
_REGISTER = regex(r"\b([xw])(\d+)\b")
_CONSTANT = regex(r"x\d+, (x\d+), #(\w+)(, lsl #12)?$")
_ATOMIC = ("cas", "swp", "ldadd", "ldclr", "ldeor", "ldset")
_BYTES = {"ldrb": 0xFF, "ldurb": 0xFF, "ldrh": 0xFFFF, "ldurh": 0xFFFF}
_SCALED = regex(r"x\d+, x\d+, [xw](\d+)(?:, (?:lsl|[su]xtw)(?: #(\d+))?)?")
_MIXING = ("mul", "umulh", "eor", "ror", "rev")
_MULTIPLY_ADD = ("madd", "msub", "smaddl", "umaddl", "smsubl", "umsubl")


def step(code: Code, site: int) -> tuple[int, Step] | None:
    for _, size, mnemonic, text in disassembler().disasm_lite(code.read(site, 4), site, 1):
        return size, _effect(mnemonic, text)
    return None


@lru_cache(maxsize=1 << 14)
def _effect(name: str, text: str) -> Step:
    step = _on_addresses(name, text)
    if name in ("msr", "svc"):
        return replace(step, controls=True)
    return replace(step, number=_number(name, text)) if len(step.overwrites) == 1 else step


def _number(name: str, text: str) -> Number | None:
    into, *rest = (re.sub(r"^w(?=\d|zr)", "x", operand) for operand in text.split(", "))
    if not rest or not _REGISTER.fullmatch(into):
        return None
    if name in _BYTES:
        return Number(into, None, _BYTES[name])
    source, *constants = rest
    if name in ("mov", "sxtw"):
        if source == "xzr" or source.startswith("#"):
            constant = 0 if source == "xzr" else int(source[1:], 0)
            return Number(into, None, 0, addend=constant) if constant < 1 << 31 else None
        return Number(into, source)
    if not constants or not all(re.fullmatch(r"#\w+", constant) for constant in constants):
        return None
    first, *second = (int(constant[1:], 0) for constant in constants)
    return {
        "and": Number(into, source, first) if first < 1 << 31 else None,
        "lsl": Number(into, source, factor=1 << first % 64),
        "ubfiz": Number(into, source, (1 << sum(second)) - 1, 1 << first % 64),
        "add": Number(into, source, addend=first),
        "sub": Number(into, source, addend=-first),
    }.get(name)


def _on_addresses(name: str, text: str) -> Step:
    if name.startswith("ret"):
        return Step(keeps=(RESULT, "x1"), continues=False)
    if name in ("brk", "udf"):
        return Step(continues=False)
    if name == "bl":
        return Step((), (RESULT,), calls=True, target=destination(text))
    if name.startswith("blr"):
        return Step((), (RESULT,), calls=True, through=text)
    if name == "b" or name.startswith(CONDITIONAL):
        return Step(jumps=True, target=destination(text), continues=name != "b")
    if name.startswith("br"):
        return Step(jumps=True, through=text, continues=False)
    if name.startswith("prf"):
        return Step()
    if memory := _MEMORY.search(text):
        return _access(name, text, memory)
    first, _, rest = text.partition(", ")
    sources = tuple(f"x{number}" for size, number in _REGISTER.findall(rest) if size == "x")
    if name.startswith(WRITES_NOTHING):
        return Step(compares=(first, *sources))
    if name == "fmov" and "d" in (first[0], rest[0]):  # a spill, or half of a pair to be stored
        return Step((Move(first, rest),), (first,), keeps=sources)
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
        if sign > 0 and (scaled := _SCALED.fullmatch(text)):
            by_index = moves[0]._replace(term=f"x{scaled[1]}", stride=1 << int(scaled[2] or 0))
            moves = (by_index, *(move._replace(term=sources[0]) for move in moves[1:]))
        return Step(moves, overwrites, compares=sources if sign < 0 else ())
    if name in _MULTIPLY_ADD:
        return Step(tuple(Move(first, term, None, True) for term in sources[-1:]), overwrites)
    return Step((), overwrites, keeps=sources, mixes=name in _MIXING)


def _access(name: str, text: str, memory: re.Match[str]) -> Step:
    base, constant, index, shift, updates, step_by, step_register = memory.groups()
    displacement = int(constant or "0", 0)
    stride = 1 << int(shift or 0) if index else 0
    stores = name.startswith("st")
    index = index and f"x{index[1:]}"
    pairs = ((base, index), (index, base))[: 1 + (stride == 1)]
    writes = stores or name.startswith(_ATOMIC)
    accesses = tuple(Access(one, displacement, stride, writes, other) for one, other in pairs)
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
