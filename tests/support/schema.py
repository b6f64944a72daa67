"""Every document that these tests see is validated against the published schema."""

from functools import cache

from jsonschema import Draft202012Validator

import tfrepair
from tests.support import command


@cache
def validator():
    """Closed, unlike the published schema, so that a field which it omits is caught too."""
    schema = tfrepair.json_schema()
    Draft202012Validator.check_schema(schema)
    for definition in schema["$defs"].values():
        definition["additionalProperties"] = False
    return Draft202012Validator(schema)


def valid(document):
    validator().validate(document)
    return document


def report(*arguments, **options):
    return valid(command.report(*arguments, **options))
