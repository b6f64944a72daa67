"""What makes a run of repaired wheels wrong. Each rule yields (kind, detail) pairs."""

from tests.differential.neighbours.running import NULL, SYSTEM, TENSORFLOW, TOGETHER, stem


def accidents(apart):
    """The checks that pass only if TensorFlow happens to capture two separate copies.

    `apart` is a run of the wheel as built, in which TensorFlow captures nothing.
    """
    return {key for key, error in apart.checks.items() if error and key[1].endswith(TOGETHER)}


def worse(as_built, after, wheels, excuses, ignored):
    """Whatever was right with the wheels as built must be right with some of them repaired.

    `as_built()` makes that run, which is needed only if something went wrong in this one.
    `excuses` are the runs of each wheel of a pair without the other. What fails there is judged
    there: it is the wheel's own fault, which the neighbour's copy only happened to cover.
    """
    if after.ending and not any(run.ending for run in excuses):
        before = as_built()
        if not before.ending or len(after.checks) < len(before.checks):
            yield "the process dies", after.ending
    for key, error in after.checks.items():
        if error and key not in ignored and not any(run.checks.get(key) for run in excuses):
            if as_built().checks.get(key) == "":
                yield f"{key[1].rpartition('.')[2]} fails", f"{' '.join(key)}: {error}"
    staying = {wheel.design.name for wheel in wheels if not _shares(wheel)}
    for key, (side, _) in after.bindings.items():
        if side in (key[0], SYSTEM) or key[0] not in staying:
            continue
        if all(run.side(key) != side for run in excuses):
            if (old := as_built().side(key)) in (key[0], NULL) and old != side:
                yield "a symbol leaves its wheel", f"{' '.join(key)} reached {old}, and now {side}"


def excuse(check, after, as_built, tensorflow_first, wheels):
    """Why a check that passed as built is not held against the repair, if there is a reason.

    In each case the process is damaged without the repair too. `tensorflow_first()` makes the run
    as built, with TensorFlow loaded before either wheel.
    """
    wheel = next((w for w in wheels if w.design.name == check[0]), None)
    neighbours = {w.design.name: w for w in wheels if w is not wheel}
    if as_built.captors and tensorflow_first().checks.get(check) != "":
        return "it passed only because a wheel had captured TensorFlow"
    if wheel and _shares(wheel) and (after.captors | after.sides(check[0])) & neighbours.keys():
        return "it shares, as a rebuild would, and a neighbour has captured that copy"
    return None


def _shares(wheel):
    changes = wheel.report["changes"] if wheel.report else ()
    return any({"share", "remove"} & {*change["actions"]} for change in changes)


def unplanned(run, wheel, neighbour):
    """The bindings must be those that the report promises.

    A `neighbour` that is loaded globally may take a shared symbol, as it did before the repair.
    """
    for change in wheel.report["changes"]:
        library = (wheel.design.name, stem(change["library"]))
        for name in (*change["hidden"], *change["protected"], *change["renamed"]):
            if run.side((*library, name)) == TENSORFLOW:
                yield "an isolated symbol reaches TensorFlow", f"{' '.join(library)} {name}"
        for name in change["shared"]:
            side = run.side((*library, name))
            if side not in (None, TENSORFLOW, neighbour):
                yield "a shared symbol misses TensorFlow", f"{' '.join(library)} {name}: {side}"


def moved(before, after):
    """Without TensorFlow, isolation must leave each symbol in the very library that it was in."""
    for key, place in before.bindings.items():
        if (now := after.bindings.get(key, place)) != place:
            yield "a symbol moves without TensorFlow", f"{' '.join(key)}: {place} is now {now}"
