"""x86_64: which thread-local variables a local-dynamic sequence is used for.

`lea x@tlsld(%rip), %rdi; call __tls_get_addr` leaves the start of the library's block in %rax.
Each variable is then a constant offset from it, with no relocation left to say which.
"""

import re

from tfrepair.isa.x86_64.scan import disassembler
from tfrepair.model.references import Code, Reference

Holders = frozenset[str]  # the registers and stack slots that may hold the block's start
Offset = tuple[int, bool]  # and whether an index is added to it

_PRESERVED = frozenset(("rbx", "rbp", "r12", "r13", "r14", "r15"))
_MEMORY = re.compile(r"\[(\w+)(?: \+ ([a-z]\w+)(?:\*\d)?)?(?: ([+-]) (\w+))?\]")
_NARROW = re.compile(r"e(\w\w)|(r\d+)d")


def thread_offsets(image: Code, start: int, end: int, sequence: Reference) -> set[Offset]:
    code = disassembler().disasm_lite(image.read(start, end - start), start)
    steps = {site: (site + size, name.split()[-1], text) for site, size, name, text in code}
    targets = {int(text, 0) for _, name, text in steps.values() if _is_direct_jump(name, text)}
    # Landing pads and switch cases: code that nothing visibly leads to.
    orphans = [after for after, name, _ in steps.values() if name in ("jmp", "ret", "ud2")]
    orphans = [site for site in orphans if site not in targets]

    offsets: set[Offset] = set()
    states: dict[int, Holders] = {}
    after_call = steps.get(sequence.site + sequence.size, (end,))[0]
    pending = [(after_call, frozenset(["rax"]))]
    while pending:
        site, holders = pending.pop()
        known = states.get(site, frozenset())
        if site not in steps or holders <= known:
            continue
        holders = states[site] = holders | known
        after, name, text = steps[site]
        holders = _step(name, text, holders, offsets)
        if _is_direct_jump(name, text):
            pending.append((int(text, 0), holders))
        elif name in ("call", "jmp"):
            pending += [(orphan, holders) for orphan in orphans]
        if name not in ("jmp", "ret"):
            pending.append((after, holders))
    return offsets


def _is_direct_jump(name: str, operands: str) -> bool:
    return name.startswith("j") and operands[:1].isdigit()


def _step(name: str, text: str, holders: Holders, offsets: set[Offset]) -> Holders:
    memory = _MEMORY.search(text)
    if memory and not holders.isdisjoint(memory.group(1, 2)):
        offsets.add((int(memory[3] + memory[4], 0) if memory[3] else 0, bool(memory[2])))
    if name == "call":
        return frozenset(holder for holder in holders if holder in _PRESERVED or "[" in holder)
    first, _, second = text.partition(", ")
    if name in ("add", "sub") and first in holders and second.lstrip("-")[:1].isdigit():
        offsets.add((int(second, 0) * (1 if name == "add" else -1), False))
        return holders - {first}
    if name.startswith(("mov", "cmov", "add")) and second in holders:
        return holders | {first}
    if name.startswith(("mov", "lea", "xor", "pop")):
        narrow = _NARROW.fullmatch(first)
        return holders - {(narrow[2] or "r" + narrow[1]) if narrow else first}
    return holders
