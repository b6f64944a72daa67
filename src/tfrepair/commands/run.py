"""`check`, `fix` and `verify` over several wheels. One wheel's failure does not stop the others."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tfrepair.commands.bundling.choice import bundler_for
from tfrepair.commands.common.loading import Loaded, load, native_members
from tfrepair.commands.common.metadata import metadata_findings
from tfrepair.commands.common.results import Examination, Options, Summary, WheelResult
from tfrepair.commands.common.workers import Workers
from tfrepair.commands.fitting import Search, review_fit
from tfrepair.commands.repair import Repair
from tfrepair.hosts.catalog import Catalog
from tfrepair.hosts.choose import Chooser
from tfrepair.hosts.target import Target
from tfrepair.model import Severity
from tfrepair.plan.diagnose import diagnose
from tfrepair.plan.state import Diagnosis
from tfrepair.support.atomic import atomic_write
from tfrepair.support.errors import OutputError, TfrepairError, describe
from tfrepair.support.progress import Progress, quiet
from tfrepair.wheel.archive import Wheel, open_wheel
from tfrepair.wheel.writer import source_date

_WHEELS_AT_ONCE = 4


def check(
    wheels: Sequence[Path], options: Options, progress: Progress = quiet
) -> list[WheelResult]:
    return _Run(wheels, options, progress).each(_Run.check)


def fix(wheels: Sequence[Path], options: Options, progress: Progress = quiet) -> list[WheelResult]:
    source_date()  # a bad value is an error before any work is done
    wheels = list(dict.fromkeys(wheels))
    names = [wheel.name for wheel in wheels]
    if clash := next((name for name in names if names.count(name) > 1), None):
        raise OutputError(f"two inputs are named {clash}, and one output would replace the other")
    return _Run(wheels, options, progress).each(_Run.fix, in_turn=options.verify)


def verify(
    wheels: Sequence[Path], options: Options, progress: Progress = quiet
) -> list[WheelResult]:
    return _Run(wheels, options, progress).each(_Run.verify, in_turn=True)


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="tfrepair-", ignore_cleanup_errors=True)


class _Run:
    def __init__(self, wheels: Sequence[Path], options: Options, progress: Progress) -> None:
        for file in options.debug_files:
            if not file.is_file():
                raise TfrepairError(f"--debug-file {file}: no such file")
        self.wheels, self.options, self.progress = wheels, options, progress
        self.chooser = Chooser(options.tensorflow, progress, matrix=options.matrix)
        self.workers = Workers(options.jobs)
        self._outputs: dict[str, Path] = {}  # each name, and the input that it is for

    def each(
        self, action: Callable[[_Run, WheelResult], object], *, in_turn: bool = False
    ) -> list[WheelResult]:
        def one(path: Path) -> WheelResult:
            result = WheelResult(path)
            try:
                action(self, result)
            except TfrepairError as error:
                return WheelResult(path, error=str(error))
            except OSError as error:
                return WheelResult(path, error=describe(error))
            except MemoryError:
                return WheelResult(path, error="there is not enough memory")
            return result

        in_turn = in_turn or len(self.wheels) == 1
        # The workers stop first, so that an interrupted run does not wait for its threads.
        with ThreadPoolExecutor(min(self.workers.jobs, _WHEELS_AT_ONCE)) as threads, self.workers:
            return list((map if in_turn else threads.map)(one, self.wheels))

    def check(self, result: WheelResult) -> None:
        self._examine(open_wheel(result.input), result)

    def verify(self, result: WheelResult) -> None:
        self._verify(result.input, result)

    def fix(self, result: WheelResult) -> None:
        options = self.options
        self._claim(result.input.name, result.input)
        with scratch_folder() as folder:
            scratch = Path(folder)
            wheel = self._bundled(open_wheel(result.input), result, scratch)
            output = self._claim(wheel.path.name, result.input)
            loaded, catalogs = self._examine(wheel, result, scratch)
            staged = options.verify or options.bundling.strip
            repair = Repair(loaded, result, catalogs, options.policy, self.workers, self.progress)
            repair.run(packing=staged or not options.dry_run, level=options.bundling.compression)
            if result.has(Severity.ERROR):
                return
            if staged:
                draft = scratch / "draft" / output.name
                repair.write(draft, scratch)
                self._finish(draft, output, result)
            elif not options.dry_run:
                repair.write(output, scratch)
                result.output = output

    def _claim(self, name: str, source: Path) -> Path:
        """The output's path, unless writing there could destroy an input or another output."""
        folder = self.options.wheel_dir
        output = folder / name
        if self.options.dry_run:
            return output
        if _same(folder, source.parent) or any(_same(output, wheel) for wheel in self.wheels):
            raise OutputError(
                f"the output would replace or sit beside an input in {folder}:"
                " choose another --wheel-dir"
            )
        if (first := self._outputs.setdefault(name, source)) != source:
            raise OutputError(f"its output would replace that of {first}: both are named {name}")
        return output

    def _bundled(self, wheel: Wheel, result: WheelResult, scratch: Path) -> Wheel:
        choices = self.options.bundling
        if not (tool := bundler_for(wheel, choices)) or not (native := native_members(wheel)):
            return wheel
        from tfrepair.commands.bundling.bundlers import bundle

        # Reading it all first means that no bundler is handed a damaged wheel.
        binaries = load(wheel, native, self.workers).all_binaries()
        self.progress(f"{wheel.path.name}: running {tool}")
        wheel, result.bundling = bundle(tool, wheel, binaries, choices, scratch, self.progress)
        return wheel

    def _examine(
        self, wheel: Wheel, result: WheelResult, scratch: Path | None = None
    ) -> tuple[Loaded, list[Catalog]]:
        options, native = self.options, native_members(wheel)
        platforms = sorted({platform for found in native.values() for platform in found})
        targets = self.chooser.targets(wheel, platforms)
        self.progress(f"{wheel.path.name}: reading {len(native)} libraries")
        catalogs = [Catalog(target) for target in targets]
        loaded = load(wheel, native, self.workers, catalogs, options.debug_files, scratch)
        result.findings += metadata_findings(loaded.wheel, options.policy)
        binaries = loaded.all_binaries()
        result.libraries = [*map(Summary.of, binaries)]
        for catalog in catalogs:
            found = diagnose(binaries, loaded.facts, catalog, options.policy)
            result.examinations.append(Examination(catalog.target, found))

        def beside(target: Target) -> Diagnosis:
            catalog = Catalog(target)
            again = load(wheel, native, self.workers, [catalog], options.debug_files)
            return diagnose(again.all_binaries(), again.facts, catalog, options.policy)

        search = Search(self.chooser, beside) if options.search else None
        review_fit(wheel, binaries, result, catalogs, options.policy, search)
        return loaded, catalogs

    def _finish(self, draft: Path, output: Path, result: WheelResult) -> None:
        """The steps that need the whole repaired wheel, and then its publication."""
        if self.options.bundling.strip:
            from tfrepair.commands.bundling.touch_up import strip

            draft, result.stripped = strip(open_wheel(draft), self.options.bundling)
        if self.options.verify:
            self._verify(draft, result)
        if not self.options.dry_run and not result.failed_verification:
            with draft.open("rb") as source, atomic_write(output) as file:
                shutil.copyfileobj(source, file)
            result.output = output

    def _verify(self, path: Path, result: WheelResult) -> None:
        from tfrepair.commands.verify.runs import host_platform, verify_beside

        wheel = open_wheel(path)
        platform = host_platform(wheel)
        binaries = load(wheel, native_members(wheel), self.workers).all_binaries()
        binaries = [binary for binary in binaries if binary.platform == platform]
        for target in self.chooser.targets(wheel, [platform]):
            with scratch_folder() as folder:
                arguments = (target, self.options.verifying, Path(folder), self.progress)
                result.verifications.append(verify_beside(wheel, binaries, *arguments))


def _same(one: Path, other: Path) -> bool:
    return one.exists() and other.exists() and one.samefile(other)
