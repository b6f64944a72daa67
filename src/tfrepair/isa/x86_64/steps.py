"""x86_64: each instruction's effect on an address in a register, from capstone's text."""

from dataclasses import replace
from functools import lru_cache

from tfrepair.isa.steps import Access, Convention, Move, Number, Step
from tfrepair.isa.x86_64.scan import LONGEST, disassembler, only_reads
from tfrepair.model.references import Code
from tfrepair.support.patterns import regex

RESULT = "rax"
_SCRATCH = frozenset((RESULT, "rcx", "rdx", "r8", "r9", "r10", "r11"))
_VECTORS = [f"xmm{number}" for number in range(16)]
SYSTEM_V = Convention(
    ("rdi", "rsi", "rdx", "rcx", "r8", "r9"), RESULT, _SCRATCH.union(("rdi", "rsi"), _VECTORS)
)
WINDOWS = Convention(("rcx", "rdx", "r8", "r9"), RESULT, _SCRATCH.union(_VECTORS[:6]))

_CONTROLS = ("ldmxcsr", "vldmxcsr", "fldcw", "fldenv", "fninit", "fxrstor", "xrstor", "syscall")
_MEMORY = regex(
    r"\[(?:([a-z]\w+)(?![\w*]))?(?:(?: \+ )?([a-z]\w+)(?:\*(\d))?)?(?: ?([+-])? ?(\d\w*))?\]"
)
_WHOLE = {
    **{part: f"r{x}x" for x in "abcd" for part in (f"r{x}x", f"e{x}x", f"{x}x", f"{x}l", f"{x}h")},
    **{part: f"r{x}" for x in ("si", "di", "bp") for part in (f"r{x}", f"e{x}", x, f"{x}l")},
    **{f"r{number}{size}": f"r{number}" for number in range(8, 16) for size in ("", "d", "w", "b")},
}
_MIXING = ("mul", "imul", "mulx", "xor", "rol", "ror", "rorx", "bswap", "crc32")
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


@lru_cache(maxsize=1 << 12)
def _effect(name: str, text: str) -> Step:
    step = _on_addresses(name, text)
    if name.startswith(_CONTROLS):
        return replace(step, controls=True)
    return step if step.calls or step.jumps else replace(step, number=_number(name, text))


def _counter(operand: str) -> str | None:
    """The register or stack slot of 32 or 64 bits that an operand is, by its name as a holder."""
    if operand.startswith("dword ptr"):
        return _holder("q" + operand[1:])
    is_narrow = operand.startswith("e") or operand.endswith("d")
    return _holder(operand) or (_WHOLE.get(operand) if is_narrow else None)


def _number(name: str, text: str) -> Number | None:
    if name == "cdqe":
        return Number(RESULT, RESULT)
    first, *rest = text.split(", ")
    if not (into := _counter(first)) or only_reads(name):
        return None
    source = rest[0] if rest else "1"
    constant = int(source, 0) if source.lstrip("-")[0].isdigit() else None
    if name == "movzx":
        return Number(
            into, None, 0xFFFF if source.startswith("word") or source[-1] in "xiw" else 0xFF
        )
    if name == "xor" and source == first:
        return Number(into, None, 0)
    if name == "lea" and (memory := _MEMORY.fullmatch(source)):
        base, index, scale, sign, offset = memory.groups()
        if not (base and index) or base == index:
            factor = bool(base) + bool(index) * int(scale or 1)
            addend = int((sign or "") + offset, 0) if offset else 0
            return Number(into, _WHOLE.get(base or index), None, factor, addend)
    if constant is None or constant >= 1 << 31:
        return Number(into, _counter(source) if name in ("mov", "movsxd") else None)
    return {
        "mov": Number(into, None, 0, addend=constant),
        "and": Number(into, into, constant) if constant >= 0 else None,
        "shl": Number(into, into, factor=1 << constant % 64),
        **dict.fromkeys(("add", "inc"), Number(into, into, addend=constant)),
        **dict.fromkeys(("sub", "dec"), Number(into, into, addend=-constant)),
    }.get(name) or Number(into, None)


def _on_addresses(name: str, text: str) -> Step:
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
        pairs = ((base, index), (index if stride == 1 else None, base))
        accesses = [Access(one, displacement, stride, stores, other) for one, other in pairs if one]
    if name == "call" or name.startswith("j"):
        return Step(
            overwrites=(RESULT,) if name == "call" else (),
            accesses=tuple(accesses),
            calls=name == "call",
            jumps=name != "call",
            target=int(text, 0) if text[0].isdigit() else None,
            through=_holder(text),
            continues=name != "jmp",
        )
    into = _holder(first)
    if name in ("movq", "vmovq") and "[" not in text:  # a spill, or half of a pair to be stored
        return Step((Move(first, rest[0]),), (first,), keeps=tuple(filter(_holder, rest)))
    if first in _VECTORS:
        return Step((), (first,), tuple(accesses), tuple(filter(_holder, rest)))
    written = into or _WHOLE.get(first)
    overwrites = _IMPLICIT.get(name) or ((written,) if written and not only_reads(name) else ())
    if name == "lea":
        moves = (
            Move(into, a.register, a.displacement, a.stride > 0, a.term, a.stride)
            for a in accesses
            if into
        )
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
        others = terms[::-1] if len(terms) == 2 else (None,)
        moves = tuple(Move(into, t, None, True, o) for t, o in zip(terms, others, strict=True))
        return Step(moves, overwrites, accesses, compares=(into, *sources) if sign < 0 else ())
    pushed = (into,) if into and name == "push" else ()
    if name in _MIXING:
        terms = (*sources, *filter(None, [into]), *[RESULT] * (name == "mul"))
        cleared = name == "xor" and sources == (into,)
        written = name == "mulx" or len(rest) == 2  # its first operand is only a result
        return Step(
            (), overwrites, accesses, () if cleared else sources if written else terms, mixes=True
        )
    return Step((), overwrites, accesses, (*sources, *pushed))
