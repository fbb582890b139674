"""The label that tells a cell's wheel from the others: the local part of its version."""

import re
from collections.abc import Mapping, Sequence

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError
from gpuwheel.settings.model import Settings
from gpuwheel.settings.template import FIELDS, Template, cell_values


def render_label(cell: Cell, matrix: Settings, values: Mapping[str, str]) -> str:
    """Return the label in its normal form, in which versions are compared."""
    return spell_label(cell, matrix, values).lower()


def spell_label(cell: Cell, matrix: Settings, values: Mapping[str, str]) -> str:
    """Return the label as the file name has it."""
    settings = matrix.for_cell(cell)
    torch = "torch{torch}" if cell.torch and not matrix.stable_abi else ""
    abi = "" if cell.cxx11_abi is None else "cxx11abi{cxx11_abi}"
    vendor = ".vendor" * cell.vendor_torch
    text = (settings.local_version or Template("{accelerator}" + torch + abi + vendor)).render(
        values
    )
    label = re.sub(r"[-_.]+", ".", text.removeprefix("+")).strip(".")
    if not settings.keep_label_case:
        label = label.lower()
    if not re.fullmatch(r"[A-Za-z0-9.]*", label):
        raise UsageError(
            f"{text!r} cannot be part of a version{settings.where('local_version')}",
            "A label holds letters, digits and dots only.",
        )
    return re.sub(
        r"(?<![^.])0+(?=[0-9]+(\.|$))", "", label
    )  # a part that is all digits is a number


def render_build_number(cell: Cell, matrix: Settings, values: Mapping[str, str]) -> str:
    settings = matrix.for_cell(cell)
    number = settings.build_number.render(values) if settings.build_number else ""
    if not re.fullmatch(r"([0-9][A-Za-z0-9_.]*)?", number):
        raise UsageError(
            f"{number!r} is not a build number{settings.where('build_number')}",
            "It starts with a digit, and holds letters, digits, dots and underscores only.",
        )
    return number


def check_labels(cells: Sequence[Cell], matrix: Settings) -> list[UsageError]:
    """Find labels that are invalid, or that would give two cells' wheels one name."""
    problems = []
    names: dict[object, Cell] = {}
    for cell in cells:
        values = dict.fromkeys(FIELDS, "0") | cell_values(cell)
        try:
            label, number = (
                render_label(cell, matrix, values),
                render_build_number(cell, matrix, values),
            )
        except UsageError as error:
            problems.append(error)
            break
        if (
            other := names.setdefault((cell.python, cell.platform, label, number), cell)
        ) is not cell:
            place = matrix.for_cell(cell).where("local_version")
            fix = "Let `local-version` name every axis in which they differ, or build one of them with --only."
            if other.id == cell.id:
                fix = (
                    f"Toolkits {other.toolkit} and {cell.toolkit} have one label. Keep one of them."
                )
            problems.append(
                UsageError(f"{other.id} and {cell.id} would get the same file name{place}", fix)
            )
            break
    return problems
