"""Makes the label that tells a cell's wheel from the others.

The label is the local part of the version, such as the cu130torch2.11 of 1.0+cu130torch2.11.
"""

import re
from collections.abc import Mapping, Sequence

from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import UsageError
from gpuwheel.settings.model import Settings
from gpuwheel.settings.template import PORTABLE_FIELDS, Template, cell_values


def render_label(cell: Cell, matrix: Settings, values: Mapping[str, str]) -> str:
    """Return the label in its normal form, in which versions are compared."""
    return spell_label(cell, matrix, values).lower()


def spell_label(cell: Cell, matrix: Settings, values: Mapping[str, str]) -> str:
    """Return the label as the file name has it."""
    settings = matrix.for_cell(cell)
    template = settings.local_version or _default_template(cell, matrix)
    text = template.render(values)
    label = re.sub(r"[-_./]+", ".", text.removeprefix("+")).strip(".")
    if not settings.keep_label_case:
        label = label.lower()
    if not re.fullmatch(r"[A-Za-z0-9.]*", label):
        raise UsageError(
            f"{text!r} cannot be part of a version{settings.where('local_version')}",
            "A label holds letters, digits and dots only.",
        )
    # A part that is all digits is a number, so it loses its leading zeros.
    return re.sub(r"(?<![^.])0+(?=[0-9]+(\.|$))", "", label)


def _default_template(cell: Cell, matrix: Settings) -> Template:
    text = "{accelerator}"
    if cell.torch and not matrix.stable_abi:
        text += "torch{torch}"
    if cell.cxx11_abi is not None:
        text += "cxx11abi{cxx11_abi}"
    if cell.vendor_torch:
        text += ".vendor"
    return Template(text)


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
    """Return the first label that is invalid or that would give two wheels one name, if any."""
    names: dict[object, Cell] = {}
    for cell in cells:
        values = dict.fromkeys(PORTABLE_FIELDS, "0") | cell_values(cell)
        try:
            label = render_label(cell, matrix, values)
            number = render_build_number(cell, matrix, values)
        except UsageError as error:
            return [error]
        other = names.setdefault((cell.python, cell.platform, label, number), cell)
        if other is not cell:
            return [_same_name(other, cell, matrix)]
    return []


def _same_name(first: Cell, second: Cell, matrix: Settings) -> UsageError:
    own = matrix.for_cell(second)
    place = own.where("local_version")
    if first.id == second.id:
        fix = f"Toolkits {first.toolkit} and {second.toolkit} have one label. Keep one of them."
    elif own.local_version is not None and not own.local_version.text:
        fix = "Without a label, only one of them can be built. Take the other out of the matrix."
    else:
        fix = (
            "Let `local-version` name every axis in which they differ, "
            "or build one of them with --only."
        )
    return UsageError(f"{first.id} and {second.id} would get the same file name{place}", fix)
