"""Finds the folders that a package index on this machine's disk needs in a container."""

import html
import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

_LINK = re.compile(r"""href=["']([^"'#]+)""")


def folders_of_index(index: Path) -> list[Path]:
    """Return the index's folder, and that of its files if its pages link to another."""
    outside = {file.parent for file in _linked_files(index) if not file.is_relative_to(index)}
    if not outside:
        return [index]
    common = Path(os.path.commonpath(outside))
    if len(common.parts) > 2:  # A folder such as /opt would hide the image's own.
        return [index, common]
    return [index, *sorted(outside)]


def _linked_files(index: Path) -> Iterator[Path]:
    for page in index.glob("*/index.html"):
        for link in _LINK.findall(page.read_text(encoding="utf-8", errors="replace")):
            address = urlsplit(urljoin(page.as_uri(), html.unescape(link)))
            if address.scheme == "file" and not address.path.endswith("/"):
                yield Path(unquote(address.path))
