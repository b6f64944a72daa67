"""`check`, `fix` and `verify` over several inputs. One input's failure does not stop the others."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tfrepair.commands.bundling.choice import bundler_for, links_outside
from tfrepair.commands.common.loading import (
    holds_libraries,
    load,
    native_members,
    opened,
    this_platform,
)
from tfrepair.commands.common.results import Options, WheelResult
from tfrepair.commands.common.unused import name_unused
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.examination import Examiner
from tfrepair.commands.finding_hosts import Finder
from tfrepair.commands.job import Job
from tfrepair.commands.outputs import Outputs
from tfrepair.commands.registrations import reconcile
from tfrepair.commands.release import Input, companions_of, releases
from tfrepair.hosts.choose import Supply
from tfrepair.hosts.tensorflow import TensorFlowChooser
from tfrepair.model import Severity
from tfrepair.packages.loose import Loose, group_inputs
from tfrepair.packages.package import Package
from tfrepair.packages.wheel.archive import Wheel, open_wheel
from tfrepair.packages.wheel.writer import source_date
from tfrepair.support.atomic import atomic_write
from tfrepair.support.errors import OutputError, TfrepairError, ToolError, describe
from tfrepair.support.folders import new_folder, scratch_folder
from tfrepair.support.heap import keep_heap_small
from tfrepair.support.progress import Progress, quiet

if TYPE_CHECKING:
    from tfrepair.commands.beside.comparison import Meeting
    from tfrepair.commands.beside.session import Beside
    from tfrepair.hosts.at_hand import Named

_WHEELS_AT_ONCE = 4


def check(paths: Sequence[Path], options: Options, progress: Progress = quiet) -> list[WheelResult]:
    run = _Run(paths, options._replace(verify=False), progress)
    return name_unused(run.each(_Run.examine, _Run.compare), options)


def fix(paths: Sequence[Path], options: Options, progress: Progress = quiet) -> list[WheelResult]:
    source_date()  # a bad value is an error before any work is done
    paths = list(dict.fromkeys(paths))
    names = [path.name for path in paths if not path.is_dir()]
    if clash := next((name for name in names if names.count(name) > 1), None):
        raise OutputError(f"two inputs are named {clash}, and one output would replace the other")
    return name_unused(_Run(paths, options, progress).each(_Run.prepare, _Run.fix), options)


def verify(
    paths: Sequence[Path], options: Options, progress: Progress = quiet
) -> list[WheelResult]:
    return _Run(paths, options._replace(verify=True), progress).each(_Run.verify)


class _Run:
    def __init__(self, paths: Sequence[Path], options: Options, progress: Progress) -> None:
        for file in options.debug_files:
            if not file.is_file():
                raise TfrepairError(f"--debug-file {file}: no such file")
        self.inputs, self.options, self.progress = group_inputs(paths), options, progress
        supply = Supply(options.project, progress, matrix=options.matrix, runnable=options.verify)
        self.tensorflow = TensorFlowChooser(options.tensorflow, supply)
        self.named: list[Named] = []
        if options.beside:
            from tfrepair.commands.beside.neighbours import parse_beside

            self.named = parse_beside(options.beside)
        self.finder = Finder(supply, self.named)
        self.companions = companions_of(self.inputs)
        self.outputs = Outputs(options.wheel_dir, paths, options.dry_run)
        self.workers = Workers(options.jobs)
        self.beside: Beside | None = None

    def each(
        self,
        begin: Callable[[_Run, Input, WheelResult, Path], Job | None],
        end: Callable[[_Run, Job, list[Wheel]], object] | None = None,
    ) -> list[WheelResult]:
        """All the wheels of a release `begin` before any of them `end`s."""
        results = [WheelResult(g.path if isinstance(g, Loose) else g) for g in self.inputs]

        def one(release: list[int]) -> None:
            jobs: dict[int, Job] = {}
            with scratch_folder() as folder:
                for number in release:
                    with _failing_alone(results, number):
                        scratch = new_folder(Path(folder))
                        if job := begin(self, self.inputs[number], results[number], scratch):
                            jobs[number] = job
                reconcile([*jobs.values()])
                for number, job in jobs.items() if end else ():
                    paths = {wheel.path for wheel in job.examiner.release}
                    now = (j.package for j in jobs.values() if j.result.input in paths)
                    with _failing_alone(results, number):
                        assert end
                        end(self, job, [each for each in now if isinstance(each, Wheel)])

        groups = releases(self.inputs, self.companions)
        in_turn = self.options.verify or len(groups) == 1
        # The workers stop first, so that an interrupted run does not wait for its threads.
        with (
            ExitStack() as lasting,
            ThreadPoolExecutor(min(self.workers.jobs, _WHEELS_AT_ONCE)) as threads,
            self.workers,
        ):
            if self.options.beside or self.companions:
                from tfrepair.commands.beside.session import Beside

                scratch = Path(lasting.enter_context(scratch_folder()))
                self.beside = Beside(self.options, self.named, scratch, self.workers, self.progress)
            list((map if in_turn else threads.map)(one, groups))
        return results

    def examine(self, given: Input, result: WheelResult, scratch: Path) -> Job:
        """It is examined with what a bundler would add, as `fix` would examine it."""
        examiner = self._examiner(package := opened(given, self.options.wheel_dir), result)
        loaded, hosts = examiner.examine(result)
        if isinstance(package, Wheel) and links_outside(loaded.all_binaries(), examiner.targets):
            bundled = WheelResult(result.input)
            with suppress(ToolError):  # those libraries may be on another machine
                wheel, again = self._bundled(package, examiner, bundled, scratch)
                if bundled.bundling and bundled.bundling["added"]:
                    result.findings, result.pins, result.bundling = [], [], bundled.bundling
                    return Job(result, wheel, again, *again.examine(result), scratch)
        return Job(result, package, examiner, loaded, hosts, scratch)

    def compare(self, job: Job, others: list[Wheel]) -> Meeting | None:
        if not (self.beside and (others or self.options.beside)):
            return None
        return self.beside.examine(job.examiner, job.loaded, job.result, job.hosts, others)

    def verify(self, given: Input, result: WheelResult, scratch: Path) -> None:
        self._verify(opened(given, self.options.wheel_dir), result, None)

    def prepare(self, given: Input, result: WheelResult, scratch: Path) -> Job:
        keep_heap_small()  # the sets of names are made twice, before the edits and after
        examiner = self._examiner(package := opened(given, self.options.wheel_dir), result)
        self.outputs.claim(result.input, package)
        if isinstance(package, Wheel):
            package, examiner = self._bundled(package, examiner, result, scratch)
            self.outputs.claim(result.input, package)
        loaded, hosts = examiner.examine(result, scratch, to_repair=True)
        return Job(result, package, examiner, loaded, hosts, scratch)

    def fix(self, job: Job, others: list[Wheel]) -> None:
        from tfrepair.commands.repair import Repair

        options, package, result, scratch = self.options, job.package, job.result, job.scratch
        meeting = self.compare(job, others)
        staged = options.verify or options.bundling.strip or bool(meeting)
        packing = isinstance(package, Wheel) and (staged or not options.dry_run)
        policy = job.examiner.policy
        repair = Repair(job.loaded, result, job.hosts, policy, self.workers, self.progress)
        repair.run(packing=packing, level=options.bundling.compression)
        if result.has(Severity.ERROR):
            return
        if isinstance(package, Loose):
            package = package.with_files(repair.contents)
        elif staged:
            repair.write(scratch / "draft" / package.path.name, scratch)
            package = open_wheel(scratch / "draft" / package.path.name)
        else:
            if not options.dry_run:
                repair.write(options.wheel_dir / package.path.name, scratch)
                result.output = options.wheel_dir / package.path.name
            return
        if meeting and result.changes and (objections := meeting.objections(package, scratch)):
            result.examinations[-1].remaining = objections
            result.changes.clear()
        else:
            self._finish(package, job)
            job.package = package

    def _examiner(self, package: Package, result: WheelResult) -> Examiner:
        shared = (self.options, self.tensorflow, self.finder, self.workers, self.progress)
        return Examiner(package, *shared, self.companions.get(result.input, ()))

    def _bundled(
        self, wheel: Wheel, examiner: Examiner, result: WheelResult, scratch: Path
    ) -> tuple[Wheel, Examiner]:
        choices = self.options.bundling
        if not (tool := bundler_for(wheel, choices)):
            return wheel, examiner
        if not holds_libraries(wheel, native := native_members(wheel)):
            return wheel, examiner
        from tfrepair.commands.bundling.bundlers import bundle

        # Reading it all first means that no bundler is handed a damaged wheel.
        binaries = load(wheel, native, self.workers).all_binaries()
        uses = examiner.other_hosts(binaries, sorted({binary.platform for binary in binaries}))
        hosts = [target for use in uses for target in use.targets]
        self.progress(f"{wheel.path.name}: running {tool}")
        arguments = (binaries, choices, scratch, self.progress, hosts)
        wheel, result.bundling = bundle(tool, wheel, *arguments)
        rpaths = [rpath for binary in binaries for rpath in binary.rpaths]
        return wheel, replace(examiner, package=wheel, rpaths=rpaths)

    def _finish(self, draft: Wheel | Loose, job: Job) -> None:
        """The steps that need the whole repaired package, and then its publication."""
        options, result, scratch = self.options, job.result, job.scratch
        if options.bundling.strip:
            from tfrepair.commands.bundling.touch_up import strip

            draft, result.stripped = strip(draft, options.bundling, scratch)
        if options.verify and (result.examinations or _can_run(draft)):
            self._verify(draft, result, job.examiner)
        if options.dry_run or result.failed_verification:
            return
        if isinstance(draft, Loose):
            result.output = draft.write(options.wheel_dir)
            return
        output = options.wheel_dir / draft.path.name
        with draft.path.open("rb") as source, atomic_write(output) as file:
            shutil.copyfileobj(source, file)
        result.output = output

    def _verify(self, package: Package, result: WheelResult, examiner: Examiner | None) -> None:
        """Beside the targets that an `examiner` has chosen, if it was examined."""
        from tfrepair.commands.verify.runs import host_platform, verify_beside

        platform, is_examined = host_platform(package), examiner is not None
        if examiner and any(use.platform == platform for use in examiner.uses):
            examiner = replace(examiner, package=package)
        else:
            (examiner := self._examiner(package, result)).choose_on(platform)
        uses = [use for use in examiner.uses if use.platform == platform]
        loaded = load(package, native_members(package), self.workers)
        prepare = None
        if self.options.beside and self.beside:
            meeting = self.beside.meet(examiner, loaded, result)
            if (
                meeting and not is_examined
            ):  # what is certain to collide fails, even if this run survives it
                meeting.examine(loaded, result, self.options)
            if meeting and not uses:
                self.beside.verify_alone(meeting, result)
                return
            if meeting and meeting.strangers:
                prepare = self.beside.joining(meeting, loaded, result)
        runs = [
            [target, *(other.targets[0] for other in uses if other is not use)]
            for use in uses
            for target in use.targets
        ]
        for hosts in runs or [[]]:
            with scratch_folder() as folder:
                arguments = (hosts, self.options.verifying, Path(folder), self.progress, prepare)
                result.verifications.append(verify_beside(loaded, examiner.policy, *arguments))


def _can_run(package: Package) -> bool:
    """Return False for libraries that were not read, or are for another machine."""
    native = native_members(package)
    is_here = any(this_platform() in platforms for platforms in native.values())
    is_musl = all(tag.platform.startswith("musllinux") for tag in package.tags)
    return (is_here and not is_musl and not package.is_tensorflow) or not holds_libraries(
        package, native
    )


@contextmanager
def _failing_alone(results: list[WheelResult], number: int) -> Iterator[None]:
    """Turn a failure into that input's result."""
    try:
        yield
    except TfrepairError as error:
        results[number] = WheelResult(results[number].input, error=str(error))
    except OSError as error:
        results[number] = WheelResult(results[number].input, error=describe(error))
    except MemoryError:
        results[number] = WheelResult(results[number].input, error="there is not enough memory")
