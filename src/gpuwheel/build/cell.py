"""Builds one cell, from its tools to its wheel in the output folder."""

import importlib.metadata
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gpuwheel.build import backend, variables
from gpuwheel.build.bench import Bench, open_bench
from gpuwheel.build.diagnose import remedy
from gpuwheel.build.finish import finish
from gpuwheel.build.for_pypi import build_sdist, write_twin
from gpuwheel.build.kit import gather
from gpuwheel.build.libraries import CellLibraries
from gpuwheel.build.run import Run
from gpuwheel.build.wheelhouse import Built, Outcome, Sdist, Twin, Wheelhouse
from gpuwheel.build.workspace import Workspace
from gpuwheel.checks.judge import Verdict, judge
from gpuwheel.checks.subject import Promises, Subject
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.events import Notice, StageStarted
from gpuwheel.core.files import require_space, sha256_of
from gpuwheel.ledger.builds import BuildRecord, write_record
from gpuwheel.settings.model import CellSettings
from gpuwheel.settings.targets import for_pypi
from gpuwheel.sources.tree import remove_tree, tree_size
from gpuwheel.wheels.wheel import read_wheel

_ROOM_TO_BUILD = 500_000_000


class CellBuild:
    def __init__(
        self, run: Run, cell: Cell, out: Wheelhouse, locked: Mapping[str, Sequence[str]], *, with_sdist: bool
    ) -> None:
        self._run, self._cell, self._out, self._locked, self._with_sdist = run, cell, out, locked, with_sdist
        self._log = out.log_of(cell)
        self._workspace = Workspace(run.folder / cell.id)
        self._started = time.monotonic()
        self._verdict = Verdict((), ())
        self._half_delivered: list[Path] = []  # taken back if the cell fails after all

    def outcome(self) -> Outcome:
        """Build the cell. A failure with a known cause is returned, not raised."""
        try:
            self._out.start_log(self._cell)
            settings = self._run.settings.for_cell(self._cell)
            while True:
                try:
                    return self._attempt(settings)
                except CommandError as error:
                    mended = remedy(error.output, settings, has_torch=bool(self._cell.torch))
                    if not (mended and self._cell.cuda):
                        raise
                    settings, text = mended
                    self._run.emit(Notice(text, self._cell.id))
                finally:
                    remove_tree(self._workspace.root)
        except (GpuwheelError, OSError) as error:
            source = self._run.snapshot.root_in(self._workspace.source)
            failed = self._out.failure(self._cell, error, self._elapsed(), source)
            return replace(failed, findings=self._verdict.findings)
        finally:
            for path in self._half_delivered:
                path.unlink(missing_ok=True)

    def _stage(self, name: str) -> None:
        self._run.emit(StageStarted(self._cell.id, name))

    def _attempt(self, settings: CellSettings) -> Built:
        run, workspace, log = self._run, self._workspace, self._log
        kit = gather(run, self._cell, settings, self._locked)
        self._stage("preparing")
        require_space(workspace.root, tree_size(run.snapshot.top) + _ROOM_TO_BUILD, "the build")
        source = run.snapshot.copy_to(workspace.source)
        with open_bench(run, self._cell, settings, kit, workspace, source) as bench:
            backend.install_requirements(bench)
            backend.run_hooks(bench, "before-build", settings.before_build, log)
            self._stage("compiling")
            raw = backend.build_distribution(bench, "wheel", log)
            self._stage("finishing")
            wheel = finish(bench, raw, log)
            backend.run_hooks(bench, "after-build", settings.after_build, log, wheel=str(wheel))
            libraries = CellLibraries(bench)
            verdicts = {wheel: self._judge(bench, wheel, libraries)}
            if for_pypi(self._cell, run.settings.publish) and (twin := write_twin(wheel, run.epoch)):
                verdicts[twin] = self._judge(bench, twin, libraries)
                self._verdict = verdicts[wheel]
            return self._deliver(bench, verdicts, build_sdist(bench, wheel, log) if self._with_sdist else None)

    def _judge(self, bench: Bench, wheel: Path, libraries: CellLibraries) -> Verdict:
        cell, tally = self._cell, bench.session.tally
        if tally.wrong:  # in a call whose failure the project's build script let pass
            raise GpuwheelError("\n".join(tally.wrong))
        promises = Promises(cell, bench.settings.archs is not None, self._run.settings.stable_abi)
        if cell.platform is not Platform.WIN_AMD64:  # there, the linker resolves every symbol
            promises = replace(promises, libraries=libraries)
        matched = self._run.settings.matched
        if matched and matched.gpus and cell.targets:  # any code that runs there will do
            promises = replace(promises, targets_were_asked_for=False, gpus=matched.archs, driver=matched.driver_branch)
        self._verdict = verdict = judge(Subject(read_wheel(wheel), promises), bench.settings.waive)
        if verdict.errors:
            message = "\n".join(f"{finding.message} [{finding.rule}]" for finding in verdict.errors)
            fixes = list(dict.fromkeys(finding.fix for finding in verdict.errors))
            unset = [name for name in variables.read_by_setup_py(bench.project) if name not in bench.env]
            if unset and any(finding.rule in ("no-gpu-code", "missing-target") for finding in verdict.errors):
                fixes.append(f"setup.py reads these variables, which are not set: {', '.join(unset)}.")
            raise GpuwheelError(message, "\n".join(fixes))
        if cell.targets and not (tally.ran or tally.reused or tally.unsplit):
            raise GpuwheelError(
                "no compiler ran: the wheel's GPU code was downloaded, or was already in the source",
                "Remove old build products from the source, or set the project's switch that forces a build.",
            )
        return verdict

    def _deliver(self, bench: Bench, verdicts: Mapping[Path, Verdict], sdist: Path | None) -> Built:
        """`verdicts` has the wheel, and then any twin."""
        now, tools = datetime.now(UTC).isoformat(timespec="seconds"), {**bench.kit.pins, "build": bench.venv.pins()}
        if bench.settings.image and bench.settings.image.text:  # its name and content, as found before it was started
            tools["image"] = self._locked["image"]
        delivered: list[tuple[Path, str, Path]] = []
        for wheel, verdict in verdicts.items():
            record = BuildRecord(
                wheel=wheel.name,
                sha256=sha256_of(wheel),
                cell=self._cell.to_json(),
                commit=self._run.snapshot.commit,
                tools=tools,
                findings=verdict.findings,
                waived=verdict.waived,
                gpuwheel=importlib.metadata.version("gpuwheel"),
                time=now,
                twin=bool(delivered),
                matched=self._run.settings.matched is not None,
            )
            path = self._out.deliver(self._cell, wheel)
            self._half_delivered.append(path)
            delivered.append((path, record.sha256, write_record(self._out.folder, record)))
        twin = Twin(*delivered[1]) if delivered[1:] else None
        source = None
        if sdist:  # hashed in the workspace, where no other run can replace it
            source = Sdist(self._out.deliver(self._cell, sdist), sha256_of(sdist))
        self._half_delivered.clear()
        tally, findings = bench.session.tally, self._verdict.findings
        return Built(self._cell, self._log, self._elapsed(), *delivered[0], tally, findings, twin, source)

    def _elapsed(self) -> float:
        return time.monotonic() - self._started
