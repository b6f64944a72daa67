"""The blocks that say where `verify` found a wheel's symbols bound."""

from collections.abc import Iterator, Sequence

from tfrepair.report.blocks import Block, Symbols, Table, Text
from tfrepair.report.phrases import component_name, count
from tfrepair.report.types import BindingReport
from tfrepair.symbols.names import examples

# The C++ runtime's templates are in nearly every library, and any copy of one serves.
_HARMLESS = "c++-runtime"


def binding_blocks(libraries: Sequence[BindingReport] | None, host: str) -> Iterator[Block]:
    """Yield the totals, a row for each library that the host captured from, and the names."""
    if libraries is None:
        yield Text("Bindings", "not read, which is possible only on Linux")
        return
    if not libraries:
        return
    yield Text("Bindings", _totals(libraries, host))
    rows = [
        (library["library"], component_name(component, names), f"{len(names):,}", examples(names))
        for library in libraries
        for component, names in library["captured"].items()
        if component != _HARMLESS
    ]
    if rows:
        yield Table((f"Captured by {host}", "Component", "Symbols", "Such as"), rows)
    for library in libraries:
        name = library["library"]
        yield Symbols(f"{name}: not isolated", library["not_isolated"])
        yield Symbols(f"{name}: not shared", library["not_shared"])
        for component, names in library["captured"].items():
            yield Symbols(f"{name}: captured, {component_name(component, names)}", names)


def _totals(libraries: Sequence[BindingReport], host: str) -> str:
    read = [library for library in libraries if library["read"]]
    symbols = count(sum(library["read"] for library in read), "symbol")
    parts = [f"read {symbols} in {len(read):,} of {count(len(libraries), 'library', 'libraries')}"]
    if isolated := sum(library["isolated"] for library in read):
        wrong = sum(len(library["not_isolated"]) for library in read)
        parts.append(f"{isolated - wrong:,} of {isolated:,} stayed isolated")
    if shared := sum(library["shared"] for library in read):
        wrong = sum(len(library["not_shared"]) for library in read)
        parts.append(f"{shared - wrong:,} of {shared:,} were shared")
    captured = [part for library in read for part in library["captured"].items()]
    total = sum(len(names) for _, names in captured)
    harmless = sum(len(names) for component, names in captured if component == _HARMLESS)
    note = f" ({harmless:,} of the C and C++ runtime)" if harmless else ""
    parts.append(f"{host} captured {count(total, 'other') if total else 'no other'}{note}")
    return "; ".join(parts)
