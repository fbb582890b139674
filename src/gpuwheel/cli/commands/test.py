"""gpuwheel test"""

import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import click

from gpuwheel.cli import output
from gpuwheel.cli.options import (
    PATH_OR_TEXT,
    settings_flags,
    together,
)
from gpuwheel.cli.wheels import find_wheels
from gpuwheel.core import units
from gpuwheel.core.cell import Platform
from gpuwheel.core.errors import SettingsError, UsageError
from gpuwheel.core.events import Event, StageStarted
from gpuwheel.core.files import replacing, require_writable, shown_path
from gpuwheel.core.host import cancelling
from gpuwheel.hosts.local import LocalHost
from gpuwheel.ledger.files import writing_to
from gpuwheel.ledger.recorded_wheel import RecordedWheel, open_recorded_wheels, select_wheels
from gpuwheel.net.network import offline
from gpuwheel.pipeline.folders import tools_dir
from gpuwheel.pipeline.options import CellOptions, ProjectOptions, listed, parsed
from gpuwheel.pipeline.request import Request, open_request
from gpuwheel.settings import kinds
from gpuwheel.settings.runners import RUNNERS
from gpuwheel.settings.suites import IMPORTS, Suite
from gpuwheel.sources.fetch import fetch, take_snapshot
from gpuwheel.sources.project import project_folder
from gpuwheel.testing import reports
from gpuwheel.testing.environment import PackageSources
from gpuwheel.testing.project import chosen_files
from gpuwheel.testing.suite_run import ONLY_IMPORTS, SuiteOutcome, SuiteRun, Testing
from gpuwheel.testing.suites import run_suite_runs
from gpuwheel.toolchain.store import ToolStore

_LINES_SHOWN = 15

testing_options = together(
    click.option(
        "--runner",
        type=click.Choice(list(RUNNERS), case_sensitive=False),
        help="Replaces each suite's `runner`.",
    ),
    click.option(
        "--link-from",
        metavar="PYTHON",
        help="Link the requirements that this Python, on the runner, has.",
    ),
    click.option(
        "--find-links",
        multiple=True,
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        metavar="FOLDER",
        help="A folder with the wheels of requirements.",
    ),
    click.option(
        "--junit",
        type=click.Path(dir_okay=False, path_type=Path),
        help="[default: logs/junit.xml, by the wheels]",
    ),
)


@click.command("test")
@click.argument("wheels", nargs=-1, type=click.Path(path_type=Path))
@click.option(
    "--source",
    type=PATH_OR_TEXT,
    metavar="SOURCE",
    help="The project, with the settings and the suites' files [default: .].",
)
@settings_flags
@click.option(
    "--suite",
    multiple=True,
    metavar="LIST",
    help=f"Run only these suites. `{IMPORTS}` only imports.",
)
@click.option("--only", multiple=True, metavar="GLOB", help="Take only the cells with such an id.")
@click.option("--python", multiple=True, metavar="LIST", help="Test only with these Pythons.")
@click.option("--torch", multiple=True, metavar="LIST", help="Test only with these torches.")
@click.option(
    "--update-reference",
    is_flag=True,
    help="Rewrite each suite's `reference` with what is reported now.",
)
@click.option(
    "--offline",
    is_flag=True,
    help="Download nothing. Requirements are linked from python3 if it fits.",
)
@testing_options
@output.json_option
def command(
    wheels: Sequence[Path],
    source: str | None,
    config: Path | None,
    profile: str | None,
    **options: Any,
) -> int:
    """Install each wheel in a new environment, and run the suites. The default is the folder wheelhouse."""
    paths = find_wheels(wheels or [Path("wheelhouse")])
    axes = {axis: list(options[axis]) for axis in ("python", "torch") if options[axis]}
    for axis, given in axes.items():
        parsed(f"--{axis}", kinds.SELECTOR.read, {axis: given})
    options["narrowed"] = kinds.SELECTOR.read(axes)
    project = ProjectOptions(source, config, profile)
    cells = CellOptions(only=options["only"], offline=options["offline"])
    with open_request(project, cells, output.show_event, planned=lambda _: False) as request:
        status, reply = run_tests(request, _selected(request, paths, wheels), options)
    if options["as_json"]:
        output.show_json(reply)
    return status


def _selected(
    request: Request, paths: Sequence[Path], named: Sequence[Path]
) -> list[RecordedWheel]:
    """A wheel that the user has `named` is tested even if the settings would not build it."""
    recorded_wheels = open_recorded_wheels(paths, request.settings)
    selected, others = select_wheels(recorded_wheels, request.selection, exempt=set(named))
    for reason, count in Counter(reason for _, reason in others).items():
        output.say(f"leaving out {count} of {units.count(len(paths), 'wheel')}: {reason}")
    if not selected:
        raise UsageError("there is nothing to test: the flags and settings select no wheel")
    return selected


def run_tests(
    request: Request,
    recorded_wheels: Sequence[RecordedWheel],
    options: dict[str, Any],
) -> tuple[int, dict[str, object]]:
    paths = [recorded_wheel.path for recorded_wheel in recorded_wheels]
    suite_runs = _suite_runs(recorded_wheels, request.settings.suites, options)
    for folder in dict.fromkeys(path.parent for path in paths):
        require_writable(
            folder, "The results are kept beside the wheels, so copy that folder first."
        )
    with (
        tempfile.TemporaryDirectory(prefix="gpuwheel-") as scratch,
        cancelling(LocalHost()) as host,
        offline(options["offline"]),
    ):
        tools = ToolStore(tools_dir(), host, lambda title: output.say(f"fetching {title}"))

        @cache
        def project() -> Path:
            root, subdirectory = (
                fetch(request.location, Path(scratch, "source"), tools.uv),
                request.subdirectory,
            )
            if request.patches:
                patched = Path(scratch, "patched")
                return take_snapshot(
                    host,
                    root,
                    patched,
                    subdirectory=subdirectory,
                    patches=request.patches,
                    without=(),
                ).folder
            return project_folder(root, subdirectory)

        for suite_run in suite_runs:
            if suite_run.suite.files is not None:
                chosen_files(suite_run.suite, project())
        package_sources = PackageSources(
            tools, options["offline"], options["find_links"], options["link_from"]
        )
        update = options.get("update_reference", False)
        testing = Testing(
            request.settings,
            request.base,
            project,
            package_sources,
            Path(scratch),
            _show_progress,
            update,
        )
        with closing(run_suite_runs(testing, suite_runs)) as running:
            outcomes = list(map(_shown, running))
    _report(
        outcomes,
        options["junit"] or paths[0].parent / "logs" / "junit.xml",
        as_json=options["as_json"],
    )
    is_good = all(outcome.record.status in ("passed", "updated") for outcome in outcomes)
    return int(not is_good), {"results": [asdict(outcome.record) for outcome in outcomes]}


def _suite_runs(
    recorded_wheels: Sequence[RecordedWheel], configured: Sequence[Suite], options: dict[str, Any]
) -> list[SuiteRun]:
    """A wheel that no suite selects is still imported."""
    names = listed(options.get("suite", ()))
    known = [IMPORTS, *(suite.name for suite in configured)]
    if unknown := [name for name in names if name not in known]:
        raise UsageError(
            kinds.unknown("suite", unknown[0], known), f"There are: {', '.join(known)}."
        )
    suites = [
        replace(s, runner=options["runner"] or s.runner)
        for s in configured
        if not names or s.name in names
    ]
    if problems := [
        UsageError(f"{text} (--runner)") for suite in suites for _, text in suite.problems()
    ]:
        raise SettingsError(problems)
    suite_runs = []
    for recorded_wheel in recorded_wheels:
        suite_runs += (
            demanded := [
                SuiteRun(suite, recorded_wheel, cell)
                for suite, cell in recorded_wheel.demands(suites)
            ]
        )
        if IMPORTS in names or not (names or demanded):
            suite_runs += [
                SuiteRun(ONLY_IMPORTS, recorded_wheel, cell) for cell in recorded_wheel.stands_for()
            ]
    suite_runs = [
        suite_run
        for suite_run in suite_runs
        if "narrowed" not in options or options["narrowed"].matches(suite_run.cell)
    ]
    ours = [
        t
        for t in suite_runs
        if not t.suite.runner_kind.is_native or t.cell.platform is Platform.current()
    ]
    if not ours:
        raise UsageError(
            "there is nothing to test: "
            + ("no wheel is for this machine" if suite_runs else "the flags select no wheel")
        )
    if len(ours) < len(suite_runs):
        output.say(
            f"leaving out the wheels for other platforms: {len(suite_runs) - len(ours)} of {len(suite_runs)} runs"
        )
    return ours


def _show_progress(event: Event) -> None:
    if isinstance(event, StageStarted):
        output.say(f"{event.cell}: {event.stage}")


def _shown(outcome: SuiteOutcome) -> SuiteOutcome:
    record, title = outcome.record, f"{outcome.suite_run.cell.id}: {outcome.record.suite}"
    failures = [(case.name, case.message) for case in record.cases if case.status == "failed"]
    for name, message in failures or [("", record.message)] * (record.status == "failed"):
        log = outcome.logs.get(name)
        details = [
            *reports.tail_of(log).splitlines()[-_LINES_SHOWN:],
            outcome.fix,
            f"The full log is {shown_path(log)}" if log else "",
        ]
        output.fail(
            f"{title}{f' [{name}]' if name else ''}: {message}", "\n".join(filter(None, details))
        )
    if record.status == "not-run":
        output.warn(f"{title}: not run: {record.message}", outcome.fix)
    return outcome


def _report(outcomes: Sequence[SuiteOutcome], junit: Path, *, as_json: bool) -> None:
    rows = [
        (
            r.wheel,
            r.suite,
            reports.environment_name(r),
            ", ".join(r.gpus),
            reports.result_text(r)[:80],
        )
        for r in (outcome.record for outcome in outcomes)
    ]
    output.say("")
    output.show_table([("wheel", "suite", "with", "GPU", "result"), *rows], err=as_json)
    with writing_to(junit), replacing(junit) as temporary:
        temporary.write_bytes(reports.junit(outcomes))
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with writing_to(Path(summary)), Path(summary).open("a", encoding="utf-8") as file:
            file.write(reports.markdown(outcomes))
