"""x86_64: each instruction's effect on an address in a register, from capstone's text."""

import re
from functools import lru_cache

from tfrepair.isa.flow import Access, Move, Step
from tfrepair.isa.x86_64.scan import LONGEST, disassembler, only_reads
from tfrepair.model.references import Code

# System V's order. Windows uses the last four of them, and its map makes their order needless.
ARGUMENTS: tuple[str, ...] = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
RESULT = "rax"

_MEMORY = re.compile(
    r"\[(?:([a-z]\w+)(?![\w*]))?(?:(?: \+ )?([a-z]\w+)(?:\*(\d))?)?(?: ?([+-])? ?(\d\w*))?\]"
)
_WHOLE = {
    **{part: f"r{x}x" for x in "abcd" for part in (f"r{x}x", f"e{x}x", f"{x}x", f"{x}l", f"{x}h")},
    **{part: f"r{x}" for x in ("si", "di", "bp") for part in (f"r{x}", f"e{x}", x, f"{x}l")},
    **{f"r{number}{size}": f"r{number}" for number in range(8, 16) for size in ("", "d", "w", "b")},
}
_IMPLICIT = {
    **dict.fromkeys(("cdqe", "cwde"), ("rax",)),
    **dict.fromkeys(("cdq", "cqo"), ("rdx",)),
    **dict.fromkeys(("mul", "div", "idiv"), ("rax", "rdx")),
}


def step(code: Code, site: int) -> tuple[int, Step] | None:
    for _, size, mnemonic, text in disassembler().disasm_lite(code.read(site, LONGEST), site, 1):
        return size, _effect(mnemonic.rpartition(" ")[2], text)
    return None


def _holder(operand: str) -> str | None:
    """The 64-bit register or the stack slot that an operand is, if it is one."""
    if operand.startswith(("qword ptr [rsp", "qword ptr [rbp")) and operand.count("r") == 3:
        return operand
    return operand if _WHOLE.get(operand) == operand else None


@lru_cache(maxsize=1 << 14)
def _effect(name: str, text: str) -> Step:
    if name.startswith(("nop", "prefetch", "endbr")):
        return Step()
    if name in ("ret", "ud2", "int3", "hlt"):
        return Step(keeps=(RESULT, "rdx") if name == "ret" else (), continues=False)
    first, *rest = text.split(", ")
    memory, accesses = _MEMORY.search(text), []
    if memory:
        base, index, scale, sign, constant = memory.groups()
        displacement = int((sign or "") + constant, 0) if constant else 0
        stride = int(scale or 1) if index else 0
        stores = "[" in first and not only_reads(name)
        registers = filter(None, (base, index if stride == 1 else None))
        accesses = [Access(register, displacement, stride, stores) for register in registers]
    if name == "call" or name.startswith("j"):
        return Step(
            overwrites=(RESULT,) if name == "call" else (),
            accesses=tuple(accesses),
            calls=name == "call",
            jumps=name != "call",
            target=int(text, 0) if text[0].isdigit() else None,
            continues=name != "jmp",
        )
    into = _holder(first)
    written = into or _WHOLE.get(first)
    overwrites = _IMPLICIT.get(name) or ((written,) if written and not only_reads(name) else ())
    if name == "lea":
        moves = (Move(into, a.register, a.displacement, a.stride > 0) for a in accesses if into)
        return Step(tuple(moves), overwrites)
    return _computation(name, into, rest, overwrites, tuple(accesses))


def _computation(
    name: str,
    into: str | None,
    rest: list[str],
    overwrites: tuple[str, ...],
    accesses: tuple[Access, ...],
) -> Step:
    sources = tuple(filter(None, map(_holder, rest)))
    if name in ("cmp", "test"):
        return Step(accesses=accesses, compares=(*sources, *filter(None, [into])))
    if into and name.startswith(("mov", "cmov")):
        moves = tuple(Move(into, source) for source in sources)
        kept = sources if "[" in into else ()  # the slot may be part of something that is passed
        return Step(moves, () if name.startswith("cmov") else overwrites, accesses, kept)
    if into and name in ("add", "sub", "inc", "dec"):
        sign, amount = 1 if name in ("add", "inc") else -1, rest[0] if rest else "1"
        if amount.lstrip("-")[0].isdigit():
            return Step((Move(into, into, sign * int(amount, 0)),), overwrites, accesses)
        terms = (into, *sources) if sign > 0 else (into,)
        moves = tuple(Move(into, term, None, True) for term in terms)
        return Step(moves, overwrites, accesses, compares=sources if sign < 0 else ())
    pushed = (into,) if into and name == "push" else ()
    return Step((), overwrites, accesses, (*sources, *pushed))
