"""The JSON Schema, derived from the types so that the two cannot disagree."""

from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from tfrepair.report.types import SCHEMA, Document

_SCALARS = {str: "string", int: "integer", bool: "boolean", NoneType: "null"}


def build_schema() -> dict[str, Any]:
    """Objects are open, because a later release may add fields under the same schema number."""
    definitions: dict[str, Any] = {}

    def describe(kind: Any) -> dict[str, Any]:
        origin, arguments = get_origin(kind), get_args(kind)
        if is_typeddict(kind):
            fields = {name: describe(hint) for name, hint in get_type_hints(kind).items()}
            definitions[kind.__name__] = {
                "type": "object",
                "required": [name for name in fields if name in kind.__required_keys__],
                "properties": fields,
            }
            return {"$ref": f"#/$defs/{kind.__name__}"}
        if origin in (Union, UnionType):
            return {"anyOf": [describe(argument) for argument in arguments]}
        if origin is Literal:
            return {"enum": list(arguments)}
        if origin is list:
            return {"type": "array", "items": describe(arguments[0])}
        if origin is dict:
            return {"type": "object", "additionalProperties": describe(arguments[1])}
        return {"type": _SCALARS[kind]}

    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": f"tfrepair report, schema {SCHEMA}",
        **describe(Document),
        "$defs": definitions,
    }
