"""One input between its examination and what follows from it."""

from dataclasses import dataclass
from pathlib import Path

from tfrepair.commands.common.loading import Loaded
from tfrepair.commands.common.results import WheelResult
from tfrepair.commands.examination import Examiner
from tfrepair.packages.loose import Loose
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.repair.plan import Host


@dataclass(eq=False)
class Job:
    result: WheelResult
    package: Wheel | Loose  # as it is by now: bundled, and in the end repaired
    examiner: Examiner
    loaded: Loaded
    hosts: list[Host]  # one for each of the result's examinations
    scratch: Path
