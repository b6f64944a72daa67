"""aarch64: finding references.

An address takes two instructions, `adrp` for its page and another for the rest, which may be far
apart. So the pages that each register may hold are followed along the function's branches.
"""

from collections import defaultdict
from functools import cache
from typing import NamedTuple

import capstone

from tfrepair.model.references import Code, Reference, Scan, Use
from tfrepair.support.patterns import regex


class Page(NamedTuple):
    address: int
    site: int  # of its `adrp`
    guessed: bool = False  # it came by no visible path


Values = frozenset[Page]  # the pages that a register or stack slot may hold
State = dict[str, Values]
Instruction = tuple[str, str]

_MEMORY = regex(r"\[(x\d+|sp)(?:, #(-?\w+))?\](!|, )?")
_REGISTER = regex(r"\b[xw](\d+)\b")
_ADD = regex(r"(x\d+), (x\d+), #(\w+)(, lsl #12)?$")
CONDITIONAL = ("b.", "cbz", "cbnz", "tbz", "tbnz")
WRITES_NOTHING = ("cmp", "cmn", "tst", "ccm", "fcmp", "prf", "msr", "nop", "hint", "bti", "dmb")
_LEAF = 256  # bytes of a callee that are read to see whether it spares x0


@cache
def disassembler() -> capstone.Cs:
    return capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)


def _decode(image: Code, start: int, end: int) -> dict[int, Instruction]:
    code = image.read(start, end - start)
    found: dict[int, Instruction] = {}
    position = start
    while position + 4 <= start + len(code):
        for site, _, mnemonic, operands in disassembler().disasm_lite(
            code[position - start :], position
        ):
            found[site] = (mnemonic, operands)
            position = site + 4
        position += 4  # past a word that is no instruction, or past the end
    return found


def destination(operands: str) -> int:
    return int(operands.rpartition("#")[2], 0)


def stub_slot(image: Code, address: int) -> int | None:
    """The slot that the code here does nothing but jump through, as a PLT entry does."""
    steps = [step for step in _decode(image, address, address + 24).values() if step[0] != "bti"]
    if [step[0] for step in steps[:3]] == ["nop", "ldr", "br"] and steps[2][1] == "x16":
        return destination(steps[1][1]) if steps[1][1].startswith("x16, #") else None
    if len(steps) < 3 or (steps[0][0], steps[1][0]) != ("adrp", "ldr"):
        return None
    memory = _MEMORY.search(steps[1][1])
    jump = next((step for step in steps[2:] if step[0] not in ("add", "autia1716")), ("", ""))
    if memory and jump in (("br", "x16"), ("br", "x17")):
        return destination(steps[0][1]) + int(memory[2] or "0", 0)
    return None


def scan(image: Code, start: int, end: int) -> Scan:
    """Return what the code from `start` to `end` refers to, apart from its own branches."""
    return _Flow(image, start, end).run()


class _Flow:
    def __init__(self, image: Code, start: int, end: int) -> None:
        self.image, self.start, self.end = image, start, end
        self.code = _decode(image, start, end)
        self.states: dict[int, State] = {}
        self.pending: list[int] = []
        self.references: dict[Reference, None] = {}
        self.completed: dict[Page, set[Reference]] = defaultdict(set)
        self.undecoded: int | None = None
        # Landing pads and switch cases have no visible predecessor. They start from whatever
        # held at any call or computed jump.
        self.elsewhere: State = {}

    def run(self) -> Scan:
        self._reach(self.start, {})
        self._drain()
        orphans: list[int] = []
        for site in list(self.code):
            if site not in self.states:
                orphans.append(site)
                self._reach(site, self.elsewhere)
                self._drain()
        known = None
        while known != self.elsewhere:
            known = dict(self.elsewhere)
            for site in orphans:
                self._reach(site, known)
            self._drain()
        return Scan(list(self.references), self.undecoded, guesses=self._guesses())

    def _guesses(self) -> dict[Reference, frozenset[int]]:
        """An `adrp` is for one object, so its sure uses show what any other must be of."""
        found: dict[Reference, frozenset[int]] = {}
        sure = set()
        for page, references in self.completed.items():
            known = self.completed.get(page._replace(guessed=False))
            if not page.guessed or not known:
                sure |= references
                continue
            for reference in references:
                found[reference] = found.get(reference, frozenset()).union(r.target for r in known)
        return {reference: targets for reference, targets in found.items() if reference not in sure}

    def _reach(self, site: int, state: State) -> None:
        if site not in self.code:
            if self.start <= site < self.end and self.image.read(site, 4).strip(b"\0"):
                self.undecoded = self.undecoded or site
        elif site not in self.states:
            self.states[site] = dict(state)
            self.pending.append(site)
        elif _merge(self.states[site], state):
            self.pending.append(site)

    def _drain(self) -> None:
        while self.pending:
            site = self.pending.pop()
            self._step(site, *self.code[site], dict(self.states[site]))

    def _note(self, site: int, use: Use, target: int, page: Page | None = None) -> None:
        reference = Reference(site, 4, use, target, page.address if page else None)
        self.references[reference] = None
        if page:
            self.completed[page].add(reference)

    def _may_go_elsewhere(self, state: State) -> None:
        guessed = {
            key: frozenset(page._replace(guessed=True) for page in pages)
            for key, pages in state.items()
        }
        _merge(self.elsewhere, guessed)

    def _spares_result(self, callee: int) -> bool:
        """gcc keeps a value in any register that it knows the callee not to change."""
        for mnemonic, operands in _decode(self.image, callee, callee + _LEAF).values():
            if mnemonic.startswith("ret"):
                return True
            if mnemonic.startswith(("b", "cb", "tb")) or "0" in _REGISTER.findall(operands):
                break
        return False

    def _step(self, site: int, mnemonic: str, operands: str, state: State) -> None:
        if mnemonic in ("b", "bl") or mnemonic.startswith(CONDITIONAL):
            target = destination(operands)
            if mnemonic != "bl" and (target in self.code or self._is_veneer(site, target)):
                self._reach(target, state)
            elif not self.start <= target < self.end:
                self._note(site, Use.BRANCH, target)
        if mnemonic == "bl" or mnemonic.startswith("blr"):
            # Correct code reads no other register after a call unless the call has spared it.
            if "x0" in state and not (mnemonic == "bl" and self._spares_result(target)):
                del state["x0"]
            self._may_go_elsewhere(state)
        elif mnemonic.startswith("br") and mnemonic != "brk":
            self._may_go_elsewhere(state)
            return
        elif mnemonic in ("b", "brk", "udf") or mnemonic.startswith("ret"):
            return
        elif not mnemonic.startswith(CONDITIONAL):
            self._compute(site, mnemonic, operands, state)
        self._reach(site + 4, state)

    def _is_veneer(self, site: int, target: int) -> bool:
        """For Cortex-A53 erratum 843419, linkers move one instruction out of line."""
        veneer = _decode(self.image, target, target + 8)
        back = veneer.get(target + 4, ("", ""))
        if back[0] == "b" and destination(back[1]) == site + 4:
            self.code.update(veneer)
            return True
        return False

    def _compute(self, site: int, mnemonic: str, operands: str, state: State) -> None:
        first = operands.partition(",")[0]
        result: Values = frozenset()
        if mnemonic in ("adrp", "adr"):
            target = destination(operands)
            # For the same erratum, a linker turns `adrp` into `adr` where the page is near.
            erratum = target % 4096 == 0 and site % 4096 >= 0xFF8 and not self.image.exact_adr
            is_page = mnemonic == "adrp" or erratum
            result = frozenset([Page(target, site)] if is_page else [])
            if not is_page and not self.start <= target < self.end:
                self._note(site, Use.ADDRESS, target)
        elif mnemonic == "add" and (add := _ADD.match(operands)):
            offset = int(add[3], 0) << (12 if add[4] else 0)
            for page in state.get(add[2], ()):
                self._note(site, Use.ADDRESS, page.address + offset, page)
        elif mnemonic == "mov":
            result = state.get(operands.rpartition(" ")[2], result)
        elif mnemonic == "csel":
            result = result.union(*(state.get(name, ()) for name in operands.split(", ")[1:3]))
        elif "[x" in operands or "[sp" in operands:
            self._access(site, mnemonic, operands, state)
            return
        elif mnemonic.startswith("ldr") and "#" in operands:
            if not self.start <= destination(operands) < self.end:
                self._note(site, Use.LOAD, destination(operands))
        if not mnemonic.startswith(WRITES_NOTHING) and (register := _REGISTER.fullmatch(first)):
            _assign(state, f"x{register[1]}", result)

    def _access(self, site: int, mnemonic: str, operands: str, state: State) -> None:
        registers = [f"x{number}" for number in _REGISTER.findall(operands.partition("[")[0])]
        stores = mnemonic.startswith("st")
        memory = _MEMORY.search(operands)
        slots: list[str] = []
        if memory:
            offset = int(memory[2] or "0", 0)
            for page in state.get(memory[1], ()):
                self._note(site, Use.STORE if stores else Use.LOAD, page.address + offset, page)
            if memory[3]:
                state.pop(memory[1], None)
            elif memory[1] in ("sp", "x29") and operands[0] == "x":
                slots = [f"{memory[1]}{offset + 8 * index}" for index in range(len(registers))]
        for index, register in enumerate(registers):
            spilled = slots[index] if slots else ""
            if stores and spilled:
                _assign(state, spilled, state.get(register, frozenset()))
            elif not stores:
                _assign(state, register, state.get(spilled, frozenset()))


def _assign(state: State, key: str, values: Values) -> None:
    if values:
        state[key] = values
    else:
        state.pop(key, None)


def _merge(into: State, other: State) -> bool:
    changed = False
    for key, values in other.items():
        known = into.get(key, frozenset())
        if new := values - known:
            into[key] = known | new
            changed = True
    return changed
