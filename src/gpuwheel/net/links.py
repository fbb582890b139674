"""The links on a page of a package index."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit


@dataclass(frozen=True)
class Link:
    url: str
    file: str
    attributes: Mapping[str, str | None]


class _Anchors(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[dict[str, str | None]] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.found.append(dict(attrs))


def links_on(page: str, address: str) -> Iterator[Link]:
    (anchors := _Anchors()).feed(page)
    for attributes in anchors.found:
        with suppress(ValueError):
            parts = urlsplit(urljoin(address, attributes.get("href") or "#"))
            if parts.scheme in ("http", "https") and attributes.get("href"):
                url = parts._replace(
                    path=parts.path.replace("+", "%2B")
                ).geturl()  # S3 reads a bare + as a space
                yield Link(url, unquote(parts.path.rpartition("/")[2]), attributes)
