"""Each decision of a proof, against the relocation that the object file has in that place.

Before the link a relocation names its symbol, or else a section of its own file.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from functools import cached_property

from tests.oracle import elf
from tests.oracle.elf import unit

# From the psABIs. The others complete an address that one of these starts, or mark an instruction.
_KINDS = {
    "x86_64": {
        1: "pointer",
        **dict.fromkeys((2, 4, 9, 41, 42), "field"),
        **dict.fromkeys((19, 22, 34), "thread"),
        21: "thread offset",
    },
    "aarch64": {
        257: "pointer",
        **dict.fromkeys((277, 278, 284, 285, 286, 299), "low bits"),
        **dict.fromkeys((279, 280, 282, 283), "branch"),
        312: "slot",
        **dict.fromkeys((514, 542, 564), "thread"),
    },
}
_READ_BY_RUNTIME = (".eh_frame", ".gcc_except_table", ".init_array", ".fini_array")


class Comparison:
    """`counts` has the number of each kind of decision, and `wrong` a line for each wrong one."""

    def __init__(self, library, arch, placed, own, share, proof):
        self.library, self.arch, self.placed, self.own = elf.Elf(library), arch, placed, set(own)
        self.counts, self.wrong = Counter(), []
        self._relinking = proof.relinking
        self._imported = share.exported - proof.outcome.kept
        self._duplicates = share.exported | share.hidden
        self._sites = {
            at: to for ref, to in proof.relinking.code.items() for at in self._bytes(ref)
        }
        self._defined = {s.name: s for s in self.library.symbols() if s.section}
        self._looked_up, self._slots = set(), {}
        names = self.library.symbols(elf.SHT_DYNSYM)
        for table, rows in self.library.relocations():
            for place, _, symbol, _ in rows if table.flags & elf.SHF_ALLOC else ():
                if symbol:
                    self._slots[place] = names[symbol].name
        self._looked_up = set(self._slots.values())
        self._through_slots = {
            to.name for place, to in proof.relinking.data.items() if self._is_table(place)
        }
        self._routines = proof.claim.routines
        self._check_routines()
        self._check(proof.claim, self.counts)
        if proof.shrinking:
            _, claim = proof.shrinking
            self._check(claim, Counter(), only_gone=True)

    @staticmethod
    def _bytes(reference):
        return range(reference.site, reference.site + reference.size)

    def _is_table(self, address):
        section = self.library.section_at(address)
        return bool(section) and section.name.startswith((".got", ".plt", ".iplt"))

    def _references(self):
        """Yield each one's object file, place, kind, symbol and addend."""
        for file, addresses in self.placed.items():
            sections, symbols, relocations = unit(file)
            for number, start in addresses.items():
                if not sections[number].name.startswith(_READ_BY_RUNTIME):
                    for offset, kind, symbol, addend in relocations.get(number, ()):
                        # A distance in a jump table is biased by its place in the table.
                        in_code = sections[number].flags & elf.SHF_EXECINSTR
                        if (form := _KINDS[self.arch].get(kind)) and (in_code or form == "pointer"):
                            yield file, start + offset, form, symbols[symbol], addend

    def _check(self, claim, counts, only_gone=False):
        from tfrepair.formats.spans import Spans

        live = Spans(claim.functions) | claim.data
        self._gone = claim.gone
        for file, place, form, symbol, addend in self._references():
            if place not in live:
                counts["dead"] += 1
                continue
            redirect = self._sites.get(place) or self._relinking.data.get(place)
            counts["redirected" if redirect else "left"] += 1
            if symbol.binding == elf.STB_LOCAL:
                fault = self._of_local(file, form, symbol, addend, redirect)
            else:
                fault = self._of_global(place, form, symbol.name, addend, redirect)
            if fault and (not only_gone or "gone" in fault):
                if file not in self.own and self._holder(place) not in self._reachable:
                    continue  # the proof keeps nameless code of the copy that in truth is dead
                shrunk = " with --shrink" * only_gone
                self.wrong.append(f"{fault}{shrunk}: {place:#x} of {file.name}")

    @cached_property
    def _extents(self):
        symbols = (s for s in self.library.symbols() if s.section and s.type != elf.STT_TLS)
        return sorted((s.value, s.value + s.size, s.name) for s in symbols if s.size)

    def _holder(self, address):
        """The function or variable at this address. A part of a function stands for the whole."""
        start, end, name = self._extents[bisect_right(self._extents, (address, 1 << 64)) - 1]
        whole = self._defined.get(re.split(r"\.(?:cold|eh|__part)", name)[0])
        return (whole.value if whole and whole.name != name else start) if address < end else None

    @cached_property
    def _reachable(self):
        """What the op's own files and the remaining initialisers lead to after the repair."""
        leads, found = defaultdict(set), {None, *map(self._holder, self._routines)}
        for file, place, form, symbol, addend in self._references():
            if place in self._sites or place in self._relinking.data:
                continue
            if symbol.binding != elf.STB_LOCAL:
                definition = self._defined.get(symbol.name)
                gone = symbol.name in self._imported or symbol.name in self._through_slots
                if not definition or (
                    gone and self._by_table(place, form, symbol.name, definition)
                ):
                    continue
                target = definition.value
            elif (start := self.placed[file].get(symbol.section)) is not None:
                target = start + symbol.value + addend + 4 * (form == "field")
            else:
                continue
            user = None if file in self.own else self._holder(place) or -1
            leads[user].add(self._holder(target))
        pending = list(found)
        for user in pending:
            pending += (new := leads[user] - found)
            found |= new
        return found

    def _of_global(self, place, form, name, addend, redirect):
        definition = self._defined.get(name)
        if redirect:
            other = self._defined.get(redirect.name)
            if not definition or not other or other.value != definition.value:
                return f"{name} is redirected to {redirect.name}"
            # On x86_64 the addend also makes up for the rest of the instruction.
            lead = redirect.addend - addend
            right = lead in (4, 5, 6, 8) if form == "field" else not lead
            return None if right else f"{name} is redirected to another offset"
        if not definition:
            return None
        if self._by_table(place, form, name, definition):
            if name in self._imported or name in self._through_slots:
                return None
            if any(self._defined[n].value == definition.value for n in self._through_slots):
                return None
        if form == "thread offset" and any(
            to.name == name
            for to in (*self._relinking.thread_bases.values(), *self._relinking.data.values())
        ):
            return None
        section = self.library.sections[definition.section]
        is_state = section.flags & elf.SHF_WRITE and not section.name.startswith(".data.rel.ro")
        if name in self._duplicates and is_state:
            return f"{name} is left to the copy's variable"
        if definition.type != elf.STT_TLS and definition.value in self._gone:
            return f"{name} is used, and is gone"
        return None

    def _by_table(self, place, form, name, definition):
        """Whether the linker left this reference to a slot that the loader fills."""
        if form == "pointer":
            return place in self._slots
        if form == "field":
            return self._is_table(place + 4 + self.library.number(place, "<i")) or (
                self._is_table(place + 5 + self.library.number(place, "<i"))
            )
        if form == "branch":
            word = self.library.number(place, "<I")
            return self._is_table(place + ((word & 0x3FFFFFF ^ 1 << 25) - (1 << 25)) * 4)
        if form == "slot":  # unless the load was relaxed
            return self.library.number(place, "<I") >> 22 == 0x3E5
        return form == "thread"

    def _of_local(self, file, form, symbol, addend, redirect):
        sections, symbols, _ = unit(file)
        offset = symbol.value + addend + 4 * (form == "field")
        if redirect:  # right only for a local alias, or an anchor, of a definition in this file
            found = (s for s in symbols if s.name == redirect.name and s.section == symbol.section)
            if not any(s.value + redirect.addend - offset in (0, 1, 2, 4) for s in found):
                return f"{sections[symbol.section].name}{offset:+} is redirected to {redirect.name}"
            return None
        start = self.placed[file].get(symbol.section)
        if start is None or form.startswith("thread"):
            return None
        section = sections[symbol.section]
        # An anchor, or an address that is biased, need not lie in what it means.
        exact = section.flags & elf.SHF_EXECINSTR or form == "pointer" or self.arch == "x86_64"
        merged = section.flags & elf.SHF_MERGE
        if exact and not merged and 0 <= offset < section.size - 4 and start + offset in self._gone:
            if start + offset + 4 in self._gone:
                return f"{section.name}{offset:+} is used, and is gone"
        return None

    def _check_routines(self):
        """The op's must run. One of the copy's must not if it names a variable of TensorFlow's."""
        for file, addresses in self.placed.items():
            sections, symbols, relocations = unit(file)
            for number, start in addresses.items():
                if not sections[number].name.startswith((".init_array", ".fini_array")):
                    continue
                for offset, _, symbol, addend in relocations.get(number, ()):
                    retired = start + offset in self._relinking.retired
                    self.counts["retired" if retired else "kept"] += 1
                    if retired and file in self.own:
                        self.wrong.append(f"the op's initialiser is retired: {file.name}")
                    elif not retired and file not in self.own:
                        names = self._named_by(file, symbols[symbol], addend)
                        if used := next(filter(self._is_copys_variable, names), None):
                            self.wrong.append(
                                f"an initialiser that uses {used} is kept: {file.name}"
                            )

    def _is_copys_variable(self, name):
        definition = self._defined.get(name)
        if name not in self._duplicates or not definition or definition.type != elf.STT_OBJECT:
            return False
        # A guard makes an inline variable's initialiser do nothing the second time.
        inline = name.startswith("_ZGV") or f"_ZGV{name[2:]}" in self._defined
        return not inline and not name.startswith("_ZT")

    @staticmethod
    def _named_by(file, symbol, addend):
        _, symbols, relocations = unit(file)
        start = symbol.value + addend
        functions = (s for s in symbols if s.type == elf.STT_FUNC and s.section == symbol.section)
        size = next((s.size for s in functions if s.value == start), 0)
        rows = relocations.get(symbol.section, ())
        return [symbols[row[2]].name for row in rows if start <= row[0] < start + size]
