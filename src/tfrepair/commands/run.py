"""`check`, `fix` and `verify` over several inputs. One input's failure does not stop the others."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tfrepair.commands.bundling.choice import bundler_for
from tfrepair.commands.common.loading import holds_libraries, load, native_members, opened
from tfrepair.commands.common.results import Options, WheelResult
from tfrepair.commands.common.unused import name_unused
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.examination import Examiner
from tfrepair.commands.outputs import Outputs
from tfrepair.commands.repair import Repair
from tfrepair.hosts.choose import Chooser
from tfrepair.model import Severity
from tfrepair.packages.loose import Loose, group_inputs
from tfrepair.packages.package import Package
from tfrepair.packages.wheel.archive import Wheel, open_wheel
from tfrepair.packages.wheel.writer import source_date
from tfrepair.repair.remedies import Neighbours
from tfrepair.support.atomic import atomic_write
from tfrepair.support.errors import OutputError, TfrepairError, describe
from tfrepair.support.folders import scratch_folder
from tfrepair.support.progress import Progress, quiet

if TYPE_CHECKING:
    from tfrepair.commands.beside.session import Beside

_WHEELS_AT_ONCE = 4


def check(paths: Sequence[Path], options: Options, progress: Progress = quiet) -> list[WheelResult]:
    run = _Run(paths, replace(options, verify=False), progress)
    return name_unused(run.each(_Run.check), options)


def fix(paths: Sequence[Path], options: Options, progress: Progress = quiet) -> list[WheelResult]:
    source_date()  # a bad value is an error before any work is done
    paths = list(dict.fromkeys(paths))
    names = [path.name for path in paths if not path.is_dir()]
    if clash := next((name for name in names if names.count(name) > 1), None):
        raise OutputError(f"two inputs are named {clash}, and one output would replace the other")
    return name_unused(_Run(paths, options, progress).each(_Run.fix), options)


def verify(
    paths: Sequence[Path], options: Options, progress: Progress = quiet
) -> list[WheelResult]:
    return _Run(paths, replace(options, verify=True), progress).each(_Run.verify)


class _Run:
    def __init__(self, paths: Sequence[Path], options: Options, progress: Progress) -> None:
        for file in options.debug_files:
            if not file.is_file():
                raise TfrepairError(f"--debug-file {file}: no such file")
        self.inputs, self.options, self.progress = group_inputs(paths), options, progress
        self.chooser = Chooser(
            options.tensorflow,
            options.project,
            progress,
            matrix=options.matrix,
            runnable=options.verify,
        )
        self.outputs = Outputs(options.wheel_dir, paths, options.dry_run)
        self.workers = Workers(options.jobs)
        self.beside: Beside | None = None

    def each(
        self, action: Callable[[_Run, Path | Loose, WheelResult], object]
    ) -> list[WheelResult]:
        def one(given: Path | Loose) -> WheelResult:
            path = given.path if isinstance(given, Loose) else given
            result = WheelResult(path)
            try:
                action(self, given, result)
            except TfrepairError as error:
                return WheelResult(path, error=str(error))
            except OSError as error:
                return WheelResult(path, error=describe(error))
            except MemoryError:
                return WheelResult(path, error="there is not enough memory")
            return result

        in_turn = self.options.verify or len(self.inputs) == 1
        # The workers stop first, so that an interrupted run does not wait for its threads.
        with (
            ExitStack() as lasting,
            ThreadPoolExecutor(min(self.workers.jobs, _WHEELS_AT_ONCE)) as threads,
            self.workers,
        ):
            if self.options.beside:
                from tfrepair.commands.beside.session import Beside

                scratch = Path(lasting.enter_context(scratch_folder()))
                self.beside = Beside(self.options, scratch, self.workers, self.progress)
            return list((map if in_turn else threads.map)(one, self.inputs))

    def check(self, given: Path | Loose, result: WheelResult) -> None:
        examiner = self._examiner(opened(given, self.options.wheel_dir))
        loaded, hosts = examiner.examine(result)
        if self.beside:
            self.beside.examine(examiner, loaded, result, hosts)

    def verify(self, given: Path | Loose, result: WheelResult) -> None:
        self._verify(opened(given, self.options.wheel_dir), result)

    def fix(self, given: Path | Loose, result: WheelResult) -> None:
        options, package = self.options, opened(given, self.options.wheel_dir)
        with scratch_folder() as folder:
            scratch = Path(folder)
            self.outputs.claim(result.input, package)
            if isinstance(package, Wheel):
                package = self._bundled(package, result, scratch)
                self.outputs.claim(result.input, package)
            examiner = self._examiner(package)
            loaded, hosts = examiner.examine(result, scratch)
            meeting = self.beside and self.beside.examine(examiner, loaded, result, hosts)
            staged = options.verify or options.bundling.strip or bool(meeting)
            packing = isinstance(package, Wheel) and (staged or not options.dry_run)
            repair = Repair(loaded, result, hosts, examiner.policy, self.workers, self.progress)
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
                self._finish(package, result, scratch)

    def _examiner(self, package: Package) -> Examiner:
        return Examiner(package, self.options, self.chooser, self.workers, self.progress)

    def _bundled(self, wheel: Wheel, result: WheelResult, scratch: Path) -> Wheel:
        choices = self.options.bundling
        if not (tool := bundler_for(wheel, choices)):
            return wheel
        if not holds_libraries(wheel, native := native_members(wheel)):
            return wheel
        from tfrepair.commands.bundling.bundlers import bundle

        # Reading it all first means that no bundler is handed a damaged wheel.
        binaries = load(wheel, native, self.workers).all_binaries()
        self.progress(f"{wheel.path.name}: running {tool}")
        wheel, result.bundling = bundle(tool, wheel, binaries, choices, scratch, self.progress)
        return wheel

    def _finish(self, draft: Wheel | Loose, result: WheelResult, scratch: Path) -> None:
        """The steps that need the whole repaired package, and then its publication."""
        options = self.options
        if options.bundling.strip:
            from tfrepair.commands.bundling.touch_up import strip

            draft, result.stripped = strip(draft, options.bundling, scratch)
        # Libraries without a target are for a platform that has no TensorFlow to run them on.
        if options.verify and (
            result.examinations or not holds_libraries(draft, native_members(draft))
        ):
            self._verify(draft, result)
        if options.dry_run or result.failed_verification:
            return
        if isinstance(draft, Loose):
            result.output = draft.write(options.wheel_dir)
            return
        output = options.wheel_dir / draft.path.name
        with draft.path.open("rb") as source, atomic_write(output) as file:
            shutil.copyfileobj(source, file)
        result.output = output

    def _verify(self, package: Package, result: WheelResult) -> None:
        """Beside the targets that it was examined against, if it was."""
        from tfrepair.commands.verify.runs import host_platform, verify_beside

        platform, examiner = host_platform(package), self._examiner(package)
        loaded = load(package, native_members(package), self.workers)
        hosts = [e.target for e in result.examinations if e.target.platform == platform]
        prepare = None
        if self.beside and (meeting := self.beside.meet(examiner, loaded, result)):
            if not hosts:  # what is certain to collide fails, even if this run survives it
                meeting.examine(loaded, result, self.options)
            if not examiner.needs_tensorflow:
                self.beside.verify_alone(meeting, result)
            prepare = self.beside.joining(meeting, loaded, result)
        targets = [host for host in hosts if not isinstance(host, Neighbours)]
        for target in (
            (targets or examiner.targets_on(platform)) if examiner.needs_tensorflow else ()
        ):
            with scratch_folder() as folder:
                arguments = (target, self.options.verifying, Path(folder), self.progress, prepare)
                result.verifications.append(verify_beside(loaded, examiner.policy, *arguments))
