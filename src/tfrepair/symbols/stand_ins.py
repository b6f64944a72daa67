"""Mangled names for symbols of which only the demangled name is known.

A stand-in has the real name's kind, scopes and templates, and mentions the same namespaces. It
also has a tag that no compiler writes, so it equals no export.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from xxhash import xxh3_64_hexdigest

from tfrepair.support.patterns import regex
from tfrepair.symbols.readable import Part, Readable

_TAG = "tfrepair_"
# Four names reach a class in `google::protobuf::internal`.
_QUALIFIED = regex(r"(?<![\w:#])(?!std::(?!__)|const::)[A-Za-z_]\w*(?:::[A-Za-z_]\w*){1,3}")
_OF_TYPES = ("TV", "TT", "TC", "TI", "TS")


def stand_in(name: Readable, function: str | None = None) -> str:
    """Return the stand-in. `function` is the mangled name of what it is local to, if known."""
    tag = _source_name(_TAG + xxh3_64_hexdigest(name.text.replace(" ", "").encode()))
    special = name.special
    if not name.parts:
        types = _mentions(f"{name.returns} {name.text}")
        return (
            f"_Z{special}Fv{types}u{tag}E"
            if special in _OF_TYPES
            else f"_Z{special}v0{tag}v{types}"
        )
    if outer := name.enclosing():
        function = (function or stand_in(outer))[2:]
        inner = name.parts[len(outer.parts) :]
        types = _mentions(name.text[len(outer.text) :])
        return f"_Z{special}Z{function}E{_encoding(inner, None, types, tag)}"
    # Its own leading names are no mention of a type.
    arguments = re.sub(r"^[\w:~#]*", "", name.text)
    types = _mentions(f"{name.returns} {arguments}")
    base = f"0_u{tag}" if special == "TC" else ""
    return f"_Z{special}{_encoding(name.parts, name.structor, types, tag)}{base}"


def without_tags(text: str) -> str:
    """Return a demangled stand-in as a message should show it."""
    text = text.replace("operator operator", "operator")
    return re.sub(rf"(?:, )?{_TAG}[0-9a-f]{{16}}", "", re.sub(rf"\[abi:{_TAG}\w+\]", "", text))


def _encoding(parts: Sequence[Part], structor: str | None, types: str, tag: str) -> str:
    last = parts[-1]
    names = []
    for index, part in enumerate(parts):
        if not index and part.name == "std" and len(parts) > 1:
            name = "St"
        elif part is last and structor:
            name = structor + "5"  # what gcc calls all the variants together
        elif part.name.startswith("operator#"):
            name = "v0" + _source_name("operator")
        else:
            name = _source_name(re.sub(r"[#~]", "_", part.name))
        if part.template:
            name += f"I{types}u{tag}E"
            types = ""
        elif part is last and not last.call:
            name += "B" + tag
        names.append(name)
    text = "".join(names)
    if len(parts) > 1 + (names[0] == "St"):
        text = f"N{'K' * last.const}{text}E"
    return f"{text}{'v' * (last.template and not structor)}{types}u{tag}" if last.call else text


def _mentions(text: str) -> str:
    scopes = (found.split("::") for found in dict.fromkeys(_QUALIFIED.findall(text)))
    return "".join(
        f"N{'St' if outer == 'std' else _source_name(outer)}{''.join(map(_source_name, inner))}E"
        for outer, *inner in scopes
    )


def _source_name(name: str) -> str:
    return f"{len(name)}{name}"
