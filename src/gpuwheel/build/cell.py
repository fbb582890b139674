"""Builds one cell, from its tools to its wheel in the output folder."""

import importlib.metadata
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gpuwheel.build import backend, variables
from gpuwheel.build.build_env import BuildEnv, open_build_env
from gpuwheel.build.cell_tools import resolve_tools
from gpuwheel.build.diagnose import remedy
from gpuwheel.build.finish import finish
from gpuwheel.build.first_wheel import Siblings, standing_for
from gpuwheel.build.for_pypi import build_sdist, write_twin
from gpuwheel.build.kept import KeptTree
from gpuwheel.build.libraries import CellLibraries
from gpuwheel.build.run import Run
from gpuwheel.build.wheelhouse import Built, BuiltSdist, CellOutcome, Failed, Twin, Wheelhouse
from gpuwheel.build.workspace import Workspace, held_folder
from gpuwheel.checks.judge import Verdict, judge
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core.cell import Cell, Platform
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.events import Notice, StageStarted
from gpuwheel.core.files import require_space, sha256_of
from gpuwheel.core.tree import remove_tree, tree_size
from gpuwheel.ledger.builds import BuildRecord, write_record
from gpuwheel.settings.model import CellSettings
from gpuwheel.settings.targets import for_pypi
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.wheel import read_wheel

_ROOM_TO_BUILD = 500_000_000


class CellBuild:
    def __init__(
        self,
        run: Run,
        cell: Cell,
        out: Wheelhouse,
        locked: Mapping[str, Sequence[str]],
        siblings: Siblings,
        sdist_maker: Cell | None,
    ) -> None:
        self._run, self._cell, self._out, self._locked = run, cell, out, locked
        self._siblings, self._sdist_maker = siblings, sdist_maker
        self._log = out.log_of(cell)
        self._workspace = Workspace(run.machine.folder / cell.id)
        self._settings = run.project.settings.for_cell(cell)
        self._started = time.monotonic()
        self._verdict = Verdict((), ())
        self._wheel: Path | None = None  # the latest form of it in the workspace
        self._serves: Sequence[Cell] = ()
        self._uses_stable_abi = False
        self._half_delivered: list[Path] = []  # taken back if the cell fails after all

    def outcome(self, *, keep_failed: bool) -> CellOutcome | None:
        """Build the cell, and return None if an older Python's wheel turns out to serve it."""
        if keep_failed:
            return self._outcome_keeping_tree()
        try:
            return self._outcome()
        finally:
            remove_tree(self._workspace.root)

    def _outcome_keeping_tree(self) -> CellOutcome | None:
        """Build where the tree can stay, since the log and the build system remember its path."""
        with held_folder(self._run.machine.folder.parent, "kept-") as folder:
            self._workspace = Workspace(folder.path / self._cell.id)
            outcome = self._outcome()
            if not (isinstance(outcome, Failed) and self._workspace.source.is_dir()):
                return outcome
            folder.stays = True
            libraries, torch_environment = (
                self._settings.cuda_libraries,
                self._settings.torch_environment,
            )
            KeptTree(folder.path, self._cell, self._locked, libraries, torch_environment).write()
            return replace(outcome, kept=folder.path, rejected=self._wheel)

    def _outcome(self) -> CellOutcome | None:
        try:
            self._out.start_log(self._cell)
            return self._try_with_remedies()
        except (GpuwheelError, OSError) as error:
            source = self._run.project.snapshot.root_in(self._workspace.source)
            failed = self._out.failure(self._cell, error, self._elapsed(), source)
            return replace(failed, findings=self._verdict.findings)
        except (Exception, SystemExit) as error:  # a library may call sys.exit
            return self._out.crash(self._cell, error, self._elapsed())
        finally:
            for path in self._half_delivered:
                path.unlink(missing_ok=True)

    def _try_with_remedies(self) -> Built | None:
        while True:
            try:
                return self._attempt(self._settings)
            except CommandError as error:
                mended = remedy(error.output, self._settings, has_torch=bool(self._cell.torch))
                if not (mended and self._cell.cuda):
                    raise
                self._settings, text = mended
                self._run.machine.emit(Notice(text, self._cell.id))
            self._wheel = None
            remove_tree(self._workspace.root)

    def _stage(self, name: str) -> None:
        self._run.machine.emit(StageStarted(self._cell.id, name))

    def _attempt(self, settings: CellSettings) -> Built | None:
        run, workspace, log = self._run, self._workspace, self._log
        cell_tools = resolve_tools(run, self._cell, settings, self._locked)
        self._stage("preparing")
        require_space(
            workspace.root, tree_size(run.project.snapshot.top) + _ROOM_TO_BUILD, "the build"
        )
        source = run.project.snapshot.copy_to(workspace.source)
        with open_build_env(run, self._cell, settings, cell_tools, workspace, source) as build_env:
            build_env.session.log = log
            backend.install_requirements(build_env)
            backend.run_hooks(build_env, "before-build", settings.before_build, log)
            self._stage("compiling")
            self._wheel = raw = backend.build_distribution(build_env, "wheel", log)
            name = WheelName.parse(raw.name)
            self._siblings.wait_for_older(self._cell, name)
            if self._siblings.is_served(self._cell):
                return None
            self._serves = self._siblings.served_by(self._cell, name)
            return self._finish(
                replace(build_env, cell=standing_for(self._cell, self._serves)), raw
            )

    def _finish(self, build_env: BuildEnv, raw: Path) -> Built:
        run, log = self._run, self._log
        self._stage("finishing")
        self._wheel = wheel = finish(build_env, raw, log)
        backend.run_hooks(
            build_env, "after-build", build_env.settings.after_build, log, wheel=str(wheel)
        )
        libraries = CellLibraries(build_env)
        verdicts = {wheel: self._judge(build_env, wheel, libraries)}
        if for_pypi(build_env.cell, run.project.settings.publish) and (
            twin := write_twin(wheel, run.project.epoch)
        ):
            self._wheel = twin
            verdicts[twin] = self._judge(build_env, twin, libraries)
            self._wheel, self._verdict = wheel, verdicts[wheel]
        sdist = None
        if self._sdist_maker in (self._cell, *self._serves):
            sdist = build_sdist(build_env, wheel, log)
        return self._deliver(build_env, verdicts, sdist)

    def _judge(self, build_env: BuildEnv, wheel: Path, libraries: CellLibraries) -> Verdict:
        cell, tally = build_env.cell, build_env.session.tally
        if tally.wrong:  # in a call whose failure the project's build script let pass
            raise GpuwheelError("\n".join(tally.wrong))
        expectations = Expectations(
            cell, build_env.settings.archs is not None, self._run.project.settings.stable_abi
        )
        if cell.platform is not Platform.WIN_AMD64:  # there, the linker resolves every symbol
            expectations = replace(expectations, libraries=libraries)
        matched = self._run.project.settings.matched
        if matched and matched.gpus and cell.targets:  # any code that runs there will do
            expectations = replace(
                expectations,
                targets_were_asked_for=False,
                gpus=matched.archs,
                driver=matched.driver_branch,
            )
        checked = WheelUnderCheck(read_wheel(wheel), expectations)
        self._verdict = verdict = judge(checked, build_env.settings.waive)
        users = [binary for binary in checked.binaries if binary.uses_torch]
        self._uses_stable_abi = bool(users) and not any(
            binary.torch_cxx_imports for binary in users
        )
        if verdict.errors:
            message = "\n".join(f"{finding.message} [{finding.rule}]" for finding in verdict.errors)
            fixes = list(dict.fromkeys(finding.fix for finding in verdict.errors))
            unset = [
                name
                for name in variables.read_by_setup_py(build_env.project)
                if name not in build_env.env
            ]
            if unset and any(
                finding.rule in ("no-gpu-code", "missing-target") for finding in verdict.errors
            ):
                fixes.append(
                    f"setup.py reads these variables, which are not set: {', '.join(unset)}."
                )
            raise GpuwheelError(message, "\n".join(fixes))
        if cell.targets and not (tally.ran or tally.reused or tally.unsplit):
            raise GpuwheelError(
                "no compiler ran: the wheel's GPU code was downloaded, or was already in the source",
                "Remove old build products from the source, or set the project's switch that forces a build.",
            )
        return verdict

    def _deliver(
        self, build_env: BuildEnv, verdicts: Mapping[Path, Verdict], sdist: Path | None
    ) -> Built:
        """`verdicts` has the wheel, and then any twin."""
        now, tools = (
            datetime.now(UTC).isoformat(timespec="seconds"),
            {**build_env.cell_tools.pins, "build": build_env.venv.pins()},
        )
        if (
            build_env.settings.image and build_env.settings.image.text
        ):  # its name and content, as found before it was started
            tools["image"] = self._locked["image"]
        delivered: list[tuple[Path, str, Path]] = []
        for wheel, verdict in verdicts.items():
            record = BuildRecord(
                wheel=wheel.name,
                sha256=sha256_of(wheel),
                cell=build_env.cell.to_json(),
                commit=self._run.project.snapshot.commit,
                tools=tools,
                findings=verdict.findings,
                waived=verdict.waived,
                gpuwheel=importlib.metadata.version("gpuwheel"),
                time=now,
                twin=bool(delivered),
                matched=self._run.project.settings.matched is not None,
            )
            path = self._out.deliver(self._cell, wheel)
            self._half_delivered.append(path)
            delivered.append((path, record.sha256, write_record(self._out.folder, record)))
        twin = Twin(*delivered[1]) if delivered[1:] else None
        source = None
        if sdist:  # hashed in the workspace, where no other run can replace it
            source = BuiltSdist(self._out.deliver(self._cell, sdist), sha256_of(sdist))
        self._half_delivered.clear()
        tally, findings = build_env.session.tally, self._verdict.findings
        built = Built(
            self._cell, self._log, self._elapsed(), *delivered[0], tally, findings, twin, source
        )
        return replace(built, serves=self._serves, uses_stable_abi=self._uses_stable_abi)

    def _elapsed(self) -> float:
        return time.monotonic() - self._started
