"""The steps that other packages add to `check`, `fix` and `verify`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from tfrepair.commands.beside import trial
from tfrepair.commands.beside.comparison import Meeting, meet
from tfrepair.commands.beside.neighbours import Gatherer
from tfrepair.commands.common.loading import Loaded
from tfrepair.commands.common.results import Options, WheelResult
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.examination import Examiner
from tfrepair.commands.job import plan_again
from tfrepair.hosts.at_hand import Named
from tfrepair.model import Finding, Platform, Severity
from tfrepair.packages.loose import Loose
from tfrepair.packages.wheel.archive import Wheel
from tfrepair.repair.plan import Host
from tfrepair.support.folders import new_folder
from tfrepair.support.progress import Progress


class Beside:
    """It keeps what it unpacks in `scratch`, for as long as the run lasts."""

    def __init__(
        self,
        options: Options,
        named: Sequence[Named],
        scratch: Path,
        workers: Workers,
        progress: Progress,
    ) -> None:
        self.options, self.scratch, self.progress = options, scratch, progress
        self.gatherer = Gatherer(named, scratch, workers, progress)

    def meet(
        self, examiner: Examiner, loaded: Loaded, result: WheelResult, others: Sequence[Wheel] = ()
    ) -> Meeting | None:
        """Return None for a wheel that has no library for Linux, which the result is told.

        `others` are the wheels of the command that it can be installed with, as they are by now.
        """
        platforms: set[Platform] = {binary.platform for binary in loaded.all_binaries()}
        wheel, is_named = examiner.package, bool(self.options.beside)
        if platform := min((each for each in platforms if each.format == "elf"), default=None):
            self.progress(f"{wheel.path.name}: comparing it with its neighbours")
            hosts = [target for target in examiner.targets if target.platform == platform]
            company = self.gatherer.company(wheel, platform, hosts, others)
            arguments = (company, examiner.policy, hosts, self.scratch)
            return meet(wheel, platform, *arguments, is_named=is_named)
        if sum(target.reason.startswith("--beside") for target in examiner.targets) >= len(
            self.options.beside
        ):
            return None
        message = "It was not compared with other packages: --beside works for Linux wheels only."
        finding = Finding("not-examined", Severity.INFO, None, message)
        is_told = finding in result.findings or examiner.policy.ignores(finding.code, None)
        result.findings += [finding] * bool(platforms and not is_told)
        return None

    def examine(
        self,
        examiner: Examiner,
        loaded: Loaded,
        result: WheelResult,
        hosts: list[Host],
        others: Sequence[Wheel],
    ) -> Meeting | None:
        """Add the neighbours to the wheel's targets."""
        if meeting := self.meet(examiner, loaded, result, others):
            registers = any(each.diagnosis.registered for each in result.examinations)
            borrowed, theirs = meeting.borrowed(), meeting.registered() if registers else {}
            if borrowed or theirs:
                facts = {"borrowed": borrowed, "registered": {**theirs, **loaded.facts.registered}}
                plan_again(loaded, result, hosts, examiner.policy, **facts)
            hosts += meeting.examine(loaded, result, self.options)
        return meeting

    def verify_alone(self, meeting: Meeting, result: WheelResult) -> None:
        arguments = (self.options.verifying, new_folder(self.scratch), self.progress)
        result.verifications.append(trial.verify_alone(meeting, *arguments))

    def joining(
        self, meeting: Meeting, loaded: Loaded, result: WheelResult
    ) -> Callable[[Path, Path], None]:
        """Return what adds the neighbours to an environment that has its hosts, and tries them.

        `loaded` takes on their requirements, so that those are installed there with its own.
        """
        assert isinstance(loaded.package, Wheel | Loose)
        loaded.package = replace(loaded.package, requirements=trial.requirements_of(meeting))

        def prepare(python: Path, site: Path) -> None:
            trial.add_neighbours(meeting, python, site)
            arguments = (python, site, self.options.verifying, self.progress)
            result.verifications.append(trial.try_both_orders(meeting, *arguments))

        return prepare
