"""From a plan to share to the edits that carry it out, or to a refusal.

1. Refuse the forms of code that cannot be followed (`forms`).
2. Decide whose each definition is (`bodies`, `ownership`), and which routines go (`routines`).
3. Follow everything that is not the copy's, and redirect each way into it (`redirection`).
4. Refuse what is left with two addresses (`constants`, `boundary`).
5. State what is then live and what is gone, for the second scan (`rescan`).
"""

from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from tfrepair.formats.image import Image, Obstacle
from tfrepair.formats.removal import Removal
from tfrepair.formats.spans import Spans, column
from tfrepair.isa.stubs import write_stubs
from tfrepair.model import Component, Names, Outcome, Share, mark
from tfrepair.model.relinking import Assurance, Relinking
from tfrepair.prove import forms
from tfrepair.prove.addresses import Addresses
from tfrepair.prove.bodies import Bodies
from tfrepair.prove.boundary import Boundary
from tfrepair.prove.constants import check_constants
from tfrepair.prove.graph import Graph, Node
from tfrepair.prove.heap import check_heap
from tfrepair.prove.hidden_runtime import check_apart
from tfrepair.prove.leftovers import Leftovers
from tfrepair.prove.naming import Naming
from tfrepair.prove.overrides import changed_bodies, check_overrides
from tfrepair.prove.ownership import Owner, Ownership
from tfrepair.prove.redirection import Redirection
from tfrepair.prove.refusals import Refusals
from tfrepair.prove.rescan import Claim
from tfrepair.prove.routines import Routines
from tfrepair.prove.threads import unused_fixed_slots
from tfrepair.prove.unwinding import runtime_advice
from tfrepair.prove.users import Users
from tfrepair.prove.variables import Variables
from tfrepair.support.errors import UnsafeRepair
from tfrepair.symbols.final_calls import WITHOUT_CALL


@dataclass(frozen=True)
class Proof:
    relinking: Relinking
    claim: Claim
    outcome: Outcome
    shrinking: tuple[Removal, Claim] | None = None  # if it was asked for


def prove(image: Image, share: Share) -> Proof:
    """Return the edits that carry out `share`, or raise UnsafeRepair with the way out.

    Where the hidden part of a copy cannot be relinked, and has nothing to do with TensorFlow in
    this library, the exported part is shared alone.
    """
    try:
        return _whole_or_exported(image, share)
    except UnsafeRepair as refusal:
        raise UnsafeRepair(refusal.reason, _way_out(image, share, refusal.changes)) from None


def _way_out(image: Image, share: Share, changes: tuple[str, ...]) -> str:
    """A new build moves and changes everything, so it is also to avoid what does no harm yet."""
    without_copy = f"link {share.profile.name}'s library instead of the copy"
    if share.profile.is_tensorflow:
        without_copy = image.share_at_source
    if not changes:
        return without_copy
    more = [image.partial_advice]
    passing = (image.unit_advice, image.stripped.way_out if image.stripped else "")
    if any(change not in passing for change in changes):
        more += ("" if image.has_records else image.record_advice, runtime_advice(image))
    steps = list(filter(None, dict.fromkeys((*changes, *more))))
    if WITHOUT_CALL in changes:  # linking the host's library would do the same harm
        return ", and ".join(steps)
    return ", and ".join(steps) + ("; or else " if steps[1:] else ", or ") + without_copy


def _whole_or_exported(image: Image, share: Share) -> Proof:
    if lack := _lacking_names(image, share):
        refusals = Refusals()
        refusals.add(*lack)
        forms.check_library(image, Naming(share, frozenset(), frozenset()), refusals)
    try:
        if not share.relink:
            raise UnsafeRepair("a sibling registers the same .proto or flag in its own copy")
        with closing(_Prover(image, share, whole=True)) as prover:
            prover.settle()
            return prover.proof("retired")
    except UnsafeRepair as obstacle:
        if share.linker_bound or not share.hidden_components:
            raise
        try:
            prover = _Prover(image, share, whole=False)
            prover.settle()
            check_apart(prover.graph, prover.naming, prover.redirection.live)
            proof = prover.proof("left")
        except UnsafeRepair:
            raise obstacle from None
        note = f"its hidden copy stays in use: {obstacle.reason}"
        return replace(proof, outcome=proof.outcome._replace(notes=(note,)))


class _Prover:
    def __init__(self, image: Image, share: Share, *, whole: bool) -> None:
        self._image, self._share, self._whole = image, share, whole
        shared = share.exported - share.inline | (share.hidden if whole else frozenset())
        self.graph = Graph(image, shared)
        self._users = Users(self.graph)
        self._name_things()
        self.refusals = Refusals()
        forms.check_library(image, self.naming, self.refusals)

    def _name_things(self) -> None:
        """Start again on all that depends on which definitions are shared."""
        graph, share = self.graph, self._share
        self.naming = Naming(share, graph.shared, _replaced(share, self._whole))
        self._addresses = Addresses(graph, Variables(graph, self.naming, self._users))

    def settle(self) -> None:
        """Follow the live code, and again for as long as more bodies turn out to be the wheel's."""
        graph = self.graph
        bodies = Bodies(graph, self.naming, self._addresses, self._share, self.refusals)
        own = bodies.own()
        earlier = deepcopy(self.refusals)  # they hold whichever bodies stay
        while True:
            # They stay as inline functions do: if live code uses them.
            share = self._share
            self._share = share._replace(inline=share.inline | own, hidden=share.hidden - own)
            graph.unshare(own)
            self._name_things()
            self._follow(bodies)
            if not (own := changed_bodies(graph, self.naming, frozenset(self.redirection.needed))):
                return
            self.refusals = deepcopy(earlier)
            del self._addresses.is_foreign  # a cycle

    def _follow(self, bodies: Bodies) -> None:
        image, share, graph, refusals = self._image, self._share, self.graph, self.refusals
        shared, addresses = graph.shared, self._addresses
        self._ownership = ownership = Ownership(graph, self.naming, addresses, addresses.variables)
        addresses.is_foreign = ownership.is_foreign
        redirection = Redirection(graph, self.naming, ownership, addresses, refusals)
        self.redirection = redirection
        routines = Routines(graph, self.naming, ownership, share.provenance, refusals)

        nameless = list(self._nameless_code())
        used = image.definitions.addresses_of(share.roots - shared).values()
        redirection.trace(map(graph.node, image.entry_points))
        named = self._ownership.roots(routines.holds)
        # TensorFlow keeps much of its core hidden, and ops are written in its namespace too.
        unclaimed = dict.fromkeys(n for n in named if all(map(self.naming.may_be_core, n.names)))
        roots = [*map(graph.node, sorted(used)), *(n for n in named if n not in unclaimed)]
        roots += (node for node in nameless if node.unit)
        # A static variable counts as used only if live code uses it, which decides whether its
        # initialiser must stay. Its pointers are redirected in any case.
        statics = [node for node in roots if node.internal and not node.code]
        later = set(statics)
        redirection.trace(node for node in roots if node not in later and not routines.holds(node))
        self._retired = routines.settle(redirection)
        redirection.trace(statics)
        check_constants(graph, self.naming, addresses, redirection, refusals)
        boundary = Boundary(graph, self.naming, addresses, bodies.replaced(redirection.live))
        routines_left = (at for place, at in image.routines.items() if place not in self._retired)
        boundary.check((*image.entry_points, *sorted(used), *routines_left), redirection, refusals)
        forms.check_live_code(graph, self.naming, redirection.live, redirection.needed, refusals)
        check_overrides(graph, self.naming, share, refusals)
        with refusals.gathering():
            check_heap(graph, self.naming.host.name)
        self._inferred = addresses.inferred
        # Anyone may call an export. Where the loader binds all its references, it needs no edit.
        exports = image.exports() if share.linker_bound or share.hidden_components else ()
        others = (graph.node(at) for name, at in exports if name not in share.exported)
        unseen = (
            node
            for node in (*nameless, *unclaimed, *others)
            if not node.shared and not routines.holds(node)
        )
        redirection.trace(unseen, firm=False)
        self._holders = list(self._nameless_data())
        redirection.redirect_pointers(self._holders)

    def close(self) -> None:
        """Break the cycles, so that its memory is free before the library is written."""
        self.graph.close()
        del self._addresses.is_foreign

    def _nameless_code(self) -> Iterator[Node]:
        """The functions that only the unwind tables or a map know of, short of the copy's."""
        for start in sorted(set(self._image.function_starts)):
            node = self.graph.node(start)
            if not node.names and self._ownership.unit_owner(node.unit) is not Owner.COPY:
                yield node

    def _nameless_data(self) -> Iterator[Node]:
        image, known = self._image, self._image.definitions
        places, _ = image.pointer_table()
        starts, sizes = np.array(known.addresses, np.uint64), np.array(known.sizes, np.uint64)
        rows = np.searchsorted(starts, places.astype(np.uint64), "right") - 1
        named = (rows >= 0) & (places < (starts + sizes)[rows]) if len(starts) else places < 0
        loose = (
            p for p in places[~named].tolist() if not image.is_slot(p) and p not in image.routines
        )
        nodes = dict.fromkeys(map(self.graph.node, loose))
        listed = set(map(self.graph.node, image.routines))
        return (node for node in nodes if not node.names and not node.code and node not in listed)

    def proof(self, fate: str) -> Proof:
        image, share, found = self._image, self._share, self.redirection
        sites = [reference.site for reference in found.code]
        if len(sites) != len(set(sites)):
            self.refusals.add("one instruction reaches two objects of the copy")
        marks = [mark(fate, component) for component in share.hidden_components]
        # A body that stays would be taken for a copy again, and so would an export that only a
        # debug file still names.
        if share.shrink or not share.inline.isdisjoint(share.strong):
            marks += (mark("retired", c) for c in share.components - share.hidden_components)
        dropped: frozenset[int] = frozenset()
        if share.provenance.dynamic_threads:
            with self.refusals.gathering():
                dropped = unused_fixed_slots(self.graph, found.live, found.data)
        relinking = Relinking(
            found.code,
            found.data,
            found.thread_bases,
            self._retired,
            frozenset(found.needed),
            found.offsets,
            frozenset(marks),
            dropped,
        )
        # A trial run shows that every instruction can be rewritten.
        with self.refusals.gathering():
            write_stubs(image.arch, image.read, found.code, dict.fromkeys(relinking.slots, 0), 0)
        self.refusals.check()
        claim = self._claim()
        outcome = Outcome(
            tuple(self._retired.values()),
            relinking.count,
            kept=found.kept(share.inline),
            assurance=self._assurance(relinking),
        )
        if share.shrink:
            return Proof(relinking, claim, outcome, self._shrinking(claim, outcome.kept))
        return Proof(relinking, claim, outcome)

    def _shrinking(self, claim: Claim, still_defined: Names) -> tuple[Removal, Claim]:
        imported = self._share.exported - still_defined
        leftovers = Leftovers(self.graph, self._addresses, self.redirection, imported)
        removal = leftovers.removal(self._holders)
        functions = sorted((node.start, node.end) for node in leftovers.kept if node.code)
        data = Spans((node.start, node.end) for node in leftovers.kept if not node.code)
        return removal, replace(
            claim, functions=functions, data=data, gone=removal.code | removal.data
        )

    def _assurance(self, relinking: Relinking) -> Assurance:
        image = self._image
        if not relinking.count and not relinking.retired:
            return Assurance.LOADER
        units = (self.graph.node(image.routines[place]).unit for place in relinking.retired)
        by_map = not relinking.count and image.sized and image.whole_units.issuperset(units)
        return (
            Assurance.EXACT
            if (image.has_records and not self._inferred) or by_map
            else Assurance.INFERRED
        )

    def _claim(self) -> Claim:
        image, graph, live = self._image, self.graph, self.redirection.live
        known, staying = image.definitions, {node.start for node in live}
        starts, sizes = column(known.addresses), column(known.sizes)
        leaving = ~np.isin(starts, column(staying))
        unsized = map(graph.node, starts[leaving & (sizes == 0)].tolist())
        gone = Spans.of(starts[leaving], (starts + sizes)[leaving]) | Spans(
            (node.start, node.end) for node in unsized if node.start not in staying
        )
        # Merged strings overlap.
        gone -= Spans((node.start, node.end) for node in live if not node.code)
        return Claim(
            sorted((node.start, node.end) for node in live if node.code),
            Spans((node.start, node.end) for node in live if not node.code),
            gone,
            frozenset(self.redirection.excused).union(image.routines, graph.unfounded),
            [at for place, at in image.routines.items() if place not in self._retired],
            image.code,
        )


def _replaced(share: Share, whole: bool) -> frozenset[Component]:
    return share.components if whole else share.components - share.hidden_components


def _lacking_names(image: Image, share: Share) -> Obstacle | None:
    """Exports that have a size show all of a copy that is not hidden."""
    if not share.linker_bound and not share.hidden_components:
        return None
    if image.exports_are_sized and not share.has_hidden_copy:
        return None
    if lack := image.stripped:
        reason = f"{lack.reason}, so the references that the linker bound cannot be found"
        return Obstacle(reason, lack.way_out)
    return image.doubt
