"""Definitions that are named as protoc names TensorFlow's, and that nothing else shows to be those.

An op in TensorFlow's namespace may have a `Feature` or a `DataType` of its own.
"""

from collections.abc import Mapping
from itertools import accumulate

from tfrepair.model import Component, Names
from tfrepair.prove.graph import Graph
from tfrepair.prove.naming import Naming
from tfrepair.symbols.components import enum_of, message_classes, proto_file
from tfrepair.symbols.names import scope


def namesakes_of_messages(
    graph: Graph, naming: Naming, messages: Names, defined: Mapping[str, int]
) -> Names:
    """A message comes with its default instance, an enum with a function that finds its file."""
    instances = graph.image.definitions.containing("_default_instance_")
    classes = message_classes(name for name, _ in instances)
    names = [name for name in defined if naming.component(name) is Component.MESSAGES]

    def finds_file(name: str) -> bool:
        labels = (edge.label for edge in graph.edges(graph.node(defined[name])))
        return any(proto_file(label) and not naming.is_wheels(label) for label in labels)

    enums = {enum for name in names if (enum := enum_of(name)) and finds_file(name)}

    def is_namesake(name: str) -> bool:
        if within := messages.intersection(accumulate(scope(name), "{}::{}".format)):
            return not within <= classes
        return bool(enum := enum_of(name)) and enum not in enums

    return frozenset(filter(is_namesake, names))
