"""Recognises a compiler's error about a part of torch's C++ API that torch has removed."""

import re
from dataclasses import dataclass

from gpuwheel.core.compat import read_data


@dataclass(frozen=True)
class RemovedApi:
    """One entry of data/torch_removed.toml, which explains the fields."""

    error: str
    change: str
    declaration: str = ""


def removed_api_in(output: str) -> RemovedApi | None:
    """Return the removed API that the first error in a compiler's output is about, if any."""
    first = re.search(r"(?m): (fatal )?error\b.*", output)
    if not first:
        return None
    for entry in read_data("torch_removed")["api"]:
        if re.search(entry["error"], first[0]):
            return RemovedApi(**entry)
    return None
