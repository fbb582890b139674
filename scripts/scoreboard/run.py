"""Tries popular CUDA sdists with gpuwheel, and writes the table of docs/scoreboard.md."""

import argparse
import sys
from pathlib import Path

from attempts import Trial, take_records
from board import PackageList, read_results, write_results
from packaging.utils import canonicalize_name
from table import write_table

from gpuwheel.core.errors import INTERRUPTED, GpuwheelError

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("packages", nargs="*", help="the packages to try (default: all)")
    add("--until", choices=("kernels", "end"), default="kernels", help="(default: kernels)")
    add("--kernels-first", action="store_true", help="put the host code off, by `--part 1/1`")
    add("--untried", action="store_true", help="skip the packages that have been tried")
    add("--records", type=Path, metavar="WHEELHOUSE", help="only take in its test records")
    add("--table", action="store_true", help="only write the table again")
    add("--jobs", help="as for `gpuwheel build`")
    add("--time-limit", help="for each build, as for `gpuwheel build`")
    add("--work", type=Path, default=ROOT / "wheelhouse/scoreboard", help="for wheels and logs")
    add("--list", type=Path, default=HERE / "packages.toml", help="another list of packages")
    add("--results", type=Path, default=HERE / "results.json", help="another file of results")
    add("--page", type=Path, default=ROOT / "docs/scoreboard.md", help="another page")
    return parser


def _try_packages(options: argparse.Namespace, listed: PackageList) -> None:
    """Try each chosen package. Its result is saved at once, so the run can stop at any time."""
    names = [str(canonicalize_name(name)) for name in options.packages or listed.packages]
    unknown = [name for name in names if name not in listed.packages]
    if unknown:
        raise SystemExit(f"{options.list} does not list {', '.join(unknown)}")
    flags = []
    for flag, value in (("--jobs", options.jobs), ("--time-limit", options.time_limit)):
        if value:
            flags.append(f"{flag}={value}")
    trial = Trial(listed, options.until, options.work.resolve(), flags, options.kernels_first)

    for name in names:
        if options.untried and read_results(options.results, listed)[name].attempt:
            continue
        print(f"{name}: ", end="", flush=True)
        attempt = trial.attempt(listed.packages[name])
        print(f"{attempt.stage}; {attempt.error}".removesuffix("; "), flush=True)
        results = read_results(options.results, listed)  # Another run may have added to the file.
        results[name].add(attempt)
        write_results(options.results, results)
        write_table(options.page, listed, results)


def main() -> None:
    options = _parser().parse_args()
    if options.kernels_first and options.until == "end":
        raise SystemExit("--kernels-first makes no wheel, so it cannot go with --until end")
    listed = PackageList.read(options.list)
    if options.records:
        results = read_results(options.results, listed)
        names = take_records(options.records, results)
        if not names:
            raise SystemExit(f"{options.records}/ledger has no test result of a listed version")
        write_results(options.results, results)
        print(f"took the records of {', '.join(names)}")
    elif not options.table:
        _try_packages(options, listed)
    write_table(options.page, listed, read_results(options.results, listed))


if __name__ == "__main__":
    try:
        main()
    except GpuwheelError as error:
        sys.exit(error.message)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
