"""One input between its examination and what follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tfrepair.commands.common.loading import Loaded
from tfrepair.commands.common.results import WheelResult
from tfrepair.commands.examination import Examiner
from tfrepair.model import Policy
from tfrepair.packages.loose import Loose
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.repair.plan import Host, diagnose


@dataclass(eq=False)
class Job:
    result: WheelResult
    package: Wheel | Loose  # as it is by now: bundled, and in the end repaired
    examiner: Examiner
    loaded: Loaded
    hosts: list[Host]  # one for each of the result's examinations
    scratch: Path


def plan_again(
    loaded: Loaded, result: WheelResult, hosts: Sequence[Host], policy: Policy, **facts: Any
) -> None:
    """Renew each diagnosis, with what other packages have added to the facts."""
    loaded.facts = loaded.facts._replace(**facts)
    for examination, host in zip(result.examinations, hosts, strict=True):
        examination.diagnosis = diagnose(loaded.all_binaries(), loaded.facts, host, policy)
