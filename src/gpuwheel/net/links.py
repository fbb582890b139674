"""The links on a page of a package index."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from html.parser import HTMLParser
from urllib.parse import unquote, urljoin, urlsplit


@dataclass(frozen=True)
class Link:
    """One <a> element, with its absolute address and the name of the file that it leads to."""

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
    """Yield the http and https links in the HTML of the page at `address`."""
    anchors = _Anchors()
    anchors.feed(page)
    for attributes in anchors.found:
        href = attributes.get("href")
        if not href:
            continue
        try:
            parts = urlsplit(urljoin(address, href))
        except ValueError:
            continue
        if parts.scheme in ("http", "https"):
            path = parts.path.replace("+", "%2B")  # S3 reads a bare + as a space.
            file = unquote(parts.path.rpartition("/")[2])
            yield Link(parts._replace(path=path).geturl(), file, attributes)
