"""What the stages hand to each other: frozen, and independent of any binary format."""

from tfrepair.model.binary import (
    GUARDED,
    NO_NAMES,
    SIGNED,
    Binary,
    Component,
    Descriptor,
    Names,
    Platform,
    mark,
)
from tfrepair.model.edit import Edit, Outcome, Share, Stub
from tfrepair.model.finding import Copy, Finding, Severity, refusal
from tfrepair.model.policy import Policy, Strategy

__all__ = [
    "GUARDED",
    "NO_NAMES",
    "SIGNED",
    "Binary",
    "Component",
    "Copy",
    "Descriptor",
    "Edit",
    "Finding",
    "Names",
    "Outcome",
    "Platform",
    "Policy",
    "Severity",
    "Share",
    "Strategy",
    "Stub",
    "mark",
    "refusal",
]
