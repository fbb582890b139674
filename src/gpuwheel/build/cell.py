"""Builds one cell, from its tools to its wheel in the output folder."""

import importlib.metadata
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from gpuwheel.build import backend, cell_checks
from gpuwheel.build.advice.scene import Scene
from gpuwheel.build.build_env import BuildEnv, open_build_env
from gpuwheel.build.diagnose import diagnose
from gpuwheel.build.finish import finish
from gpuwheel.build.first_wheel import Siblings, with_served_pythons
from gpuwheel.build.for_pypi import build_sdist, write_twin
from gpuwheel.build.kept import KeptTree
from gpuwheel.build.parts import CompiledPart, compile_part
from gpuwheel.build.recorded_steps import TRIMMING, UV_SOURCES
from gpuwheel.build.remedies.failure import remedy_for, remedy_for_no_gpu_code
from gpuwheel.build.remedies.memory import RemedyMemory
from gpuwheel.build.remedies.remedies import Remedies
from gpuwheel.build.remedies.start import first_remedies
from gpuwheel.build.run import Run
from gpuwheel.build.switches.leftovers import require_no_placeholders
from gpuwheel.build.switches.memory import StaleSwitches, SwitchMemory
from gpuwheel.build.switches.search import SwitchSearch
from gpuwheel.build.wheelhouse import Built, BuiltSdist, CellOutcome, Failed, Twin, Wheelhouse
from gpuwheel.build.workspace import Workspace, held_folder
from gpuwheel.checks.judge import Verdict, judge
from gpuwheel.checks.wheel_under_check import Expectations, WheelUnderCheck
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import CommandError, GpuwheelError
from gpuwheel.core.events import COMPILING, FINISHING, Notice, StageStarted
from gpuwheel.core.files import require_space, sha256_of
from gpuwheel.core.tree import remove_tree, tree_size
from gpuwheel.ledger.builds import RECIPE, SWITCHES, BuildRecord, write_record
from gpuwheel.matrix.shards import Shard
from gpuwheel.settings.targets import for_pypi
from gpuwheel.wheels.archive import WheelName
from gpuwheel.wheels.wheel import read_wheel

_ROOM_TO_BUILD = 500_000_000


class CellBuild:
    """The build of one cell: it compiles, repairs and checks the wheel, and then delivers it."""

    def __init__(
        self,
        run: Run,
        cell: Cell,
        wheelhouse: Wheelhouse,
        locked: Mapping[str, Sequence[str]],
        siblings: Siblings,
        sdist_maker: Cell | None,
        part: Shard | None = None,
    ) -> None:
        self._run = run
        self._cell = cell
        self._wheelhouse = wheelhouse
        self._locked = locked
        self._siblings = siblings
        self._sdist_maker = sdist_maker
        self._part = part
        self._log = wheelhouse.log_of(cell)
        self._workspace = Workspace(run.project.folder / cell.id)
        self._remedies = Remedies()
        self._memory = RemedyMemory(run, cell, locked)
        self._build_env: BuildEnv | None = None  # That of the latest try, once it has its tools.
        self._switches = self._new_search()
        self._switch_memory = SwitchMemory(self._memory)
        self._started = time.monotonic()
        self._verdict = Verdict((), ())
        self._wheel: Path | None = None  # The latest form of the wheel in the workspace.
        self._serves: Sequence[Cell] = ()
        self._uses_stable_abi = False
        self._half_delivered: list[Path] = []  # These are taken back if the cell fails after all.

    def outcome(self, *, keep_failed: bool) -> CellOutcome | CompiledPart | None:
        """Build the cell, and return None if an older Python's wheel turns out to serve it."""
        if keep_failed:
            return self._outcome_keeping_tree()
        try:
            return self._outcome()
        finally:
            remove_tree(self._workspace.root)

    def _outcome_keeping_tree(self) -> CellOutcome | CompiledPart | None:
        """Build in a folder that outlives the run.

        A failed tree cannot be moved there afterwards, since the log and the build system hold its
        path.
        """
        with held_folder(self._run.machine.folder.parent, "kept-") as folder:
            self._workspace = Workspace(folder.path / self._cell.id)
            outcome = self._outcome()
            if not (isinstance(outcome, Failed) and self._workspace.source.is_dir()):
                return outcome
            folder.stays = True
            KeptTree(folder.path, self._cell, self._locked, self._remedies).write()
            return replace(outcome, kept=folder.path, rejected=self._wheel)

    def _outcome(self) -> CellOutcome | CompiledPart | None:
        try:
            self._wheelhouse.start_log(self._cell)
            self._remedies = first = first_remedies(self._run, self._cell, self._locked)
            outcome = self._try_with_switches()
            if self._remedies != first:
                self._memory.note(self._remedies, have_helped=True)
            if isinstance(outcome, Built):
                self._switch_memory.note(self._switches)
            return outcome
        except (GpuwheelError, OSError) as error:
            source = self._run.project.snapshot.root_in(self._workspace.source)
            failed = self._wheelhouse.failure(self._cell, error, self._elapsed(), source)
            return replace(failed, findings=self._verdict.findings)
        except (Exception, SystemExit) as error:  # A library may call sys.exit.
            return self._wheelhouse.crash(self._cell, error, self._elapsed())
        finally:
            for path in self._half_delivered:
                path.unlink(missing_ok=True)

    def _new_search(self) -> SwitchSearch:
        return SwitchSearch(self._run, self._cell, self._run.project.settings.for_cell(self._cell))

    def _try_with_switches(self) -> Built | CompiledPart | None:
        """Build, and start again if the project turns out to need a switch for its GPU code."""
        self._switches.restore_instructions(self._locked)
        if not self._part:
            self._switch_memory.recall(self._switches)
        while True:
            try:
                return self._try_with_remedies()
            except StaleSwitches as stale:
                self._run.machine.emit(Notice(stale.message, self._cell.id))
                self._switches = self._new_search()
                self._switches.restore_instructions(self._locked)
            except GpuwheelError as error:
                if not self._switches.remedies(error):
                    raise
            self._wheel = None
            self._verdict = Verdict((), ())

    def _try_with_remedies(self) -> Built | CompiledPart | None:
        """Build, and start again for as long as a failure shows what would fix it."""
        while True:
            logged_before = self._log.stat().st_size
            try:
                self._switches.try_out(self._prepared, self._log, is_watched=not self._part)
                if self._part:
                    return compile_part(self._part, self._prepared, self._log)
                return self._attempt()
            except cell_checks.NoGpuCode:
                output = self._log.read_bytes()[logged_before:].decode(errors="replace")
                remedy = self._build_env and remedy_for_no_gpu_code(self._build_env, output)
                if not remedy:
                    raise
            except CommandError as error:
                if not self._build_env:
                    raise
                remedy = remedy_for(self._build_env, error.output)
                if not remedy:
                    error.fix = diagnose(error.output, Scene.of(self._build_env)).fix
                    raise
            self._run.machine.emit(Notice(remedy.text, self._cell.id))
            self._remedies |= remedy.added
            self._memory.note(self._remedies, have_helped=False)
            self._wheel, self._build_env = None, None
            self._verdict = Verdict((), ())

    @contextmanager
    def _prepared(self, stage: str) -> Iterator[BuildEnv]:
        """Set the cell up in a new copy of the source, and announce `stage` once it can build."""
        run, cell, workspace = self._run, self._cell, self._workspace
        remove_tree(workspace.root)
        self._announce("finding tools", is_minor=True)
        settings, cell_tools = self._remedies.set_up(run, cell, self._locked)
        self._announce("preparing")
        snapshot = run.project.snapshot
        require_space(workspace.root, tree_size(snapshot.top) + _ROOM_TO_BUILD, "the build")
        source = snapshot.copy_to(workspace.source)
        with open_build_env(run, cell, settings, cell_tools, workspace, source) as build_env:
            self._build_env = build_env
            build_env.session.log = self._log
            backend.install_requirements(build_env)
            if settings.before_build:
                self._announce("before-build", is_minor=True)
            switched = self._switches.applied_to(build_env)
            backend.run_hooks(switched, "before-build", settings.before_build, self._log)
            self._announce(stage)
            yield switched

    def _attempt(self) -> Built | None:
        cell = self._cell
        with self._prepared(COMPILING) as build_env:
            try:
                raw = self._switches.build_wheel(build_env, self._log)
            except CommandError:
                self._switch_memory.require_same_tools(build_env)
                raise
            self._switch_memory.require_same_tools(build_env)
            self._wheel = raw
            # An abi3 or py3-none wheel also serves later Pythons, which then need no wheel.
            name = WheelName.parse(raw.name)
            self._siblings.wait_for_older(cell, name)
            if self._siblings.is_served(cell):
                return None
            self._serves = self._siblings.later_cells_served(cell, name)
            return self._finish(
                replace(build_env, cell=with_served_pythons(cell, self._serves)), raw
            )

    def _finish(self, build_env: BuildEnv, raw: Path) -> Built:
        """Repair and check the backend's wheel, make what PyPI needs, and deliver it all."""
        project, log = self._run.project, self._log
        self._announce(FINISHING)
        wheel = finish(build_env, raw, log)
        self._wheel = wheel
        hooks = build_env.settings.after_build
        if hooks:
            self._announce("after-build", is_minor=True)
        backend.run_hooks(build_env, "after-build", hooks, log, wheel=str(wheel))
        self._announce("checking", is_minor=True)
        cell_checks.require_verified_cache(build_env)
        require_no_placeholders(raw)  # It has the symbols that stripping removes.
        require_no_placeholders(wheel)
        expectations = cell_checks.expectations_for(build_env)
        verdicts = {wheel: self._check(build_env, wheel, expectations)}
        if for_pypi(build_env.cell, project.settings.publish) and not project.settings.combine:
            twin = write_twin(wheel, project.epoch)
            if twin:
                self._wheel = twin
                verdicts[twin] = self._check(build_env, twin, expectations)
                self._wheel, self._verdict = wheel, verdicts[wheel]
        sdist = None
        if self._sdist_maker in (self._cell, *self._serves):
            self._announce("making the sdist", is_minor=True)
            sdist = build_sdist(build_env, wheel, log)
        self._announce("delivering", is_minor=True)
        return self._deliver(build_env, verdicts, sdist)

    def _check(self, build_env: BuildEnv, wheel: Path, expectations: Expectations) -> Verdict:
        """Return the rules' verdict on a wheel that passes, and raise for one that does not."""
        checked = WheelUnderCheck(read_wheel(wheel), expectations)
        self._verdict = judge(checked, build_env.settings.waive)
        self._uses_stable_abi = checked.uses_only_stable_abi
        cell_checks.require_no_errors(build_env, self._verdict)
        self._switches.require_switch_was_tried(checked)
        cell_checks.require_compiled(build_env, checked)
        return self._verdict

    def _deliver(
        self, build_env: BuildEnv, verdicts: Mapping[Path, Verdict], sdist: Path | None
    ) -> Built:
        """Copy the files to the output folder.

        `verdicts` has the wheel, and then any twin, which is its copy without a label for PyPI.
        """
        pins = self._pins(build_env)
        now = datetime.now(UTC).isoformat(timespec="seconds")
        delivered: list[tuple[Path, str, Path]] = []
        for number, (wheel, verdict) in enumerate(verdicts.items()):
            record = BuildRecord(
                wheel=wheel.name,
                sha256=sha256_of(wheel),
                cell=build_env.cell.to_json(),
                commit=self._run.project.snapshot.commit,
                tools=pins,
                findings=verdict.findings,
                waived=verdict.waived,
                gpuwheel=importlib.metadata.version("gpuwheel"),
                time=now,
                twin=number > 0,
                matched=self._run.project.settings.matched is not None,
                package=self._wheelhouse.package,
            )
            path = self._wheelhouse.deliver(self._cell, wheel)
            self._half_delivered.append(path)
            delivered.append((path, record.sha256, write_record(self._wheelhouse.folder, record)))
        built_sdist = None
        if sdist:  # It is hashed in the workspace, where no other run can replace it.
            built_sdist = BuiltSdist(self._wheelhouse.deliver(self._cell, sdist), sha256_of(sdist))
        self._half_delivered.clear()

        path, sha256, record_path = delivered[0]
        return Built(
            cell=self._cell,
            log=self._log,
            seconds=self._elapsed(),
            wheel=path,
            sha256=sha256,
            record=record_path,
            tally=build_env.session.tally,
            findings=self._verdict.findings,
            twin=Twin(*delivered[1]) if len(delivered) > 1 else None,
            sdist=built_sdist,
            serves=self._serves,
            uses_stable_abi=self._uses_stable_abi,
        )

    def _pins(self, build_env: BuildEnv) -> dict[str, Sequence[str]]:
        """Return the exact version of every tool, for the wheel's record."""
        pins = {**build_env.cell_tools.pins, "build": build_env.venv.pins()}
        steps = set(build_env.steps_taken)
        if self._cell.torch and not build_env.session.compilers.why_not_trimmed:
            steps.add(TRIMMING)
        for step in sorted(steps):
            pins[step] = [f"gpuwheel=={importlib.metadata.version('gpuwheel')}"]
        if UV_SOURCES in steps:
            pins[UV_SOURCES] = [*pins[UV_SOURCES], *build_env.venv.commits()]
        recipe = self._run.project.settings.recipe
        if recipe:
            pins[RECIPE] = [recipe.name]
        if self._switches.turned_on:
            pins[SWITCHES] = [str(switch) for switch in self._switches.turned_on]
        image = build_env.settings.image
        if image and image.text:  # Its name and digest were found before it was started.
            pins["image"] = self._locked["image"]
        return pins

    def _announce(self, stage: str, *, is_minor: bool = False) -> None:
        self._run.machine.emit(StageStarted(self._cell.id, stage, is_minor))

    def _elapsed(self) -> float:
        return time.monotonic() - self._started
