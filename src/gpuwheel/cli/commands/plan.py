"""The command `gpuwheel plan`."""

import click

from gpuwheel.cli import options as flags
from gpuwheel.cli import output
from gpuwheel.cli.reports.fleet import fleet_json
from gpuwheel.cli.reports.plan import plan_json, show_fleet_plan, show_plan_report
from gpuwheel.pipeline.fleet.packages import find_fleet
from gpuwheel.pipeline.options import CellOptions, ProjectOptions
from gpuwheel.pipeline.plan import PlanOptions, plan


@click.command("plan")
@flags.project_options(flags.sources_argument, flags.matrix_flags)
@flags.cell_options(flags.selection_flags, flags.match_flag)
@flags.option_group(
    "options", PlanOptions, flags.missing_flag, flags.index_flag, flags.cache_dir_flag
)
@flags.ignored_compile_flags
@output.json_option
def command(
    project: ProjectOptions, cells: CellOptions, options: PlanOptions, as_json: bool
) -> int:
    """List the wheels to build, and why other combinations are skipped.

    Each row is a cell: one combination of Python, torch, CUDA or ROCm, and platform.

    SOURCE is a folder (default: .), an sdist, git+URL@REV, or a requirement such as
    torchsort==0.1.10. Several of them are a fleet, as are the [[packages]] of a settings file.
    """
    fleet = find_fleet(project, cells, output.show_event)
    if fleet:
        from gpuwheel.pipeline.fleet.plan import plan_fleet  # It is slow to import.

        plans = plan_fleet(fleet, cells, options, output.show_event)
        if as_json:
            output.show_json(fleet_json(plans, plan_json))
        else:
            show_fleet_plan(plans)
        return plans.exit_status

    report = plan(project, cells, options, output.show_event)
    if as_json:
        output.show_json(plan_json(report))
    else:
        show_plan_report(report)
    report.require_answer()
    return report.exit_status
