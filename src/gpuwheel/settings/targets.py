"""The model of one [[publish]] table."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from gpuwheel.ci_service import CiEvent
from gpuwheel.core.cell import Cell
from gpuwheel.settings import kinds
from gpuwheel.settings.conditions import CONDITIONS, OWNER_AND_NAME, Condition
from gpuwheel.settings.keys import Item, key
from gpuwheel.settings.selector import Selector
from gpuwheel.settings.target_kinds import TARGET_KINDS, TargetKind
from gpuwheel.settings.template import FIELDS, Template

_ACLS = (
    "private",
    "public-read",
    "authenticated-read",
    "bucket-owner-read",
    "bucket-owner-full-control",
)
_ROLE = re.compile(r"arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+", re.ASCII)
_FOR_TAGS = (Condition(event=("push",), tag=("**",)),)


def address_problem(text: str, *, web: bool) -> str | None:
    """What is wrong with a web address, or with a place to store files. The text may be secret, so it is left out."""
    if re.match(r"[\w+]+://[^/]*@", text):
        return "an address cannot hold a user or a password; credentials come from variables"
    if web:
        is_valid = re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", text)
        return (
            None if is_valid else "expected an address that starts with https:// and has no query"
        )
    if not text.strip() or ("://" in text and not re.match(r"s3://[^/]|file:///", text)):
        return "expected a folder or s3://BUCKET/PREFIX"
    return None


@dataclass(frozen=True)
class TargetSettings(Item):
    to: str = key(kinds.choice(*TARGET_KINDS), "index", "The kind of target. Required.")
    select: Selector = key(kinds.SELECTOR, Selector({}), "The wheels that it takes. Default: all.")
    when: tuple[Condition, ...] | None = key(
        CONDITIONS,
        None,
        "It publishes where one of these [conditions](guides/publishing.md#conditions) holds, "
        "and is a dry run otherwise. "
        "`[]` switches it off. Default: always, but in a generated workflow only for a pushed tag.",
    )
    url: Template | None = key(
        kinds.TEMPLATE,
        None,
        "`index`, `files`: a folder or `s3://BUCKET/PREFIX`, with fields for `files` only. "
        "`pypi`: the upload address of a server other than PyPI.",
    )
    index_url: str | None = key(
        kinds.TEXT,
        None,
        "Where installers read it. `index`: for the front page's commands; default: the page's own address. "
        "`pypi`: required with `url`.",
    )
    variant: Template | None = key(
        kinds.TEMPLATE,
        None,
        "`index`: the sub-index of a wheel. Default: `{accelerator}-torch{torch}`, without torch where the label "
        "has none, and with the C++ ABI where `cxx11-abi` is set.",
    )
    keep_nightlies: int | None = key(
        kinds.POSITIVE,
        None,
        "`index`: how many nightly versions of each variant stay. Default: all.",
    )
    acl: str | None = key(
        kinds.choice(*_ACLS), None, "`index`, `files`: the ACL of each object on S3."
    )
    aws_role: str | None = key(
        kinds.TEXT,
        None,
        "`index`, `files`: the ARN of the role that a job of GitHub Actions assumes, through OIDC.",
    )
    aws_region: str | None = key(
        kinds.TEXT, None, "`index`, `files`: the bucket's region. Default: AWS's own setting."
    )
    repository: str | None = key(
        OWNER_AND_NAME, None, "The repository on GitHub. Default: `$GITHUB_REPOSITORY`."
    )
    tag: Template | None = key(
        kinds.text_as("template", Template),
        None,
        "`github`: the release's tag; default: `v{version}`. `index`: keep the wheels on the release with this tag. "
        "`{ref}` is the name of the run's branch or tag.",
    )
    draft: bool = key(kinds.BOOLEAN, False, "`github`: leave a new release as a draft.")
    notes: bool = key(
        kinds.BOOLEAN, True, "Have GitHub generate a new release's notes. Default: `true`."
    )
    sdist: bool = key(
        kinds.BOOLEAN, True, "`pypi`: also build and upload the sdist. Default: `true`."
    )
    wheels: bool = key(
        kinds.BOOLEAN, True, "`pypi`: `false` uploads only the sdist. Default: `true`."
    )
    token_variable: str | None = key(
        kinds.TEXT,
        None,
        "The variable that holds the token. Default: `UV_PUBLISH_TOKEN` for `pypi`; `GH_TOKEN` or `GITHUB_TOKEN`.",
    )

    @property
    def kind(self) -> TargetKind:
        return TARGET_KINDS[self.to]

    @property
    def takes_sdist(self) -> bool:
        return self.sdist and "sdist" in self.kind.keys

    @property
    def is_on_github(self) -> bool:
        """Whether the wheels are kept on a GitHub release."""
        return self.kind.is_release or self.tag is not None

    @property
    def limits(self) -> Literal["pypi", "github"] | None:
        """The destination whose limits the wheels must keep to, if there is one."""
        return "github" if self.is_on_github else self.kind.limits

    @property
    def is_in_folder(self) -> bool:
        return self.kind.has_storage and not self.is_on_s3

    @property
    def is_on_s3(self) -> bool:
        return bool(self.url and self.url.text.startswith("s3://"))

    @property
    def is_off(self) -> bool:
        return self.when == ()

    def is_due(self, ci_event: CiEvent, *, unattended: bool) -> bool:
        """A workflow also runs for every push to a branch, which must not release unless the settings say so."""
        if self.when is None and not unattended:
            return True
        return any(
            condition.holds(ci_event)
            for condition in (_FOR_TAGS if self.when is None else self.when)
        )

    def problems(self) -> Iterator[tuple[str, str]]:
        if "to" not in self.places:
            yield "to", f"a target needs `to`: one of {', '.join(TARGET_KINDS)}"
            return
        for attribute in sorted(
            self.places.keys() - set(self.kind.keys) - {"to", "select", "when"}
        ):
            yield attribute, f'`{attribute.replace("_", "-")}` has no meaning with to = "{self.to}"'
        if "wheels" in self.kind.keys and not (self.wheels or self.sdist):
            yield (
                "wheels",
                "the target takes neither wheels nor the sdist; `when = []` switches it off",
            )
        yield from self._problems_with_addresses()
        known = [*(name for name in FIELDS if name != "wheel"), "ref"]
        for name in sorted(self.tag.fields - set(known)) if self.tag else ():
            yield "tag", kinds.unknown("field", name, known)
        if self.aws_role is not None and not _ROLE.fullmatch(self.aws_role):
            yield "aws_role", "expected arn:aws:iam::ACCOUNT:role/NAME"
        if self.aws_region is not None and not re.fullmatch(
            r"[a-z0-9]+(-[a-z0-9]+)*", self.aws_region
        ):
            yield "aws_region", "expected a region such as us-east-1"
        if self.token_variable is not None and not re.fullmatch(
            r"[A-Z_][A-Z0-9_]*", self.token_variable
        ):
            yield (
                "token_variable",
                "expected the upper-case name of a variable, not the token itself",
            )
        for attribute in self.kind.keys_needing_tag:
            if attribute in self.places and not self.tag:
                yield attribute, "an index needs a `tag` to keep its wheels on GitHub"

    def _problems_with_addresses(self) -> Iterator[tuple[str, str]]:
        if self.kind.has_storage and not self.url:
            yield "to", f'to = "{self.to}" needs a `url`: a folder or s3://BUCKET/PREFIX'
        if self.url and (problem := address_problem(self.url.text, web=self.kind.is_server)):
            yield "url", problem
        if self.url and self.url.fields and not self.kind.has_url_fields:
            yield "url", 'only to = "files" takes fields in `url`; an index is divided by `variant`'
        if self.index_url is not None and (problem := address_problem(self.index_url, web=True)):
            yield "index_url", problem
        if self.kind.is_server and bool(self.url) != bool(self.index_url):
            yield (
                "url",
                "a server other than PyPI needs both `url`, for uploads, and `index-url`, to see what it has",
            )
        if self.acl and self.url and not self.is_on_s3:
            yield "acl", "only objects on S3 have an ACL"
        for attribute in ("aws_role", "aws_region"):
            if attribute in self.places and self.is_in_folder:
                yield attribute, "it needs a `url` on S3"


def for_pypi(
    cell: Cell, targets: Sequence[TargetSettings], *, with_sdist: bool = False
) -> TargetSettings | None:
    """Return the first pypi target that takes the cell's wheel or, `with_sdist`, its sdist."""
    for target in targets:
        takes_it = target.sdist if with_sdist else target.wheels
        if (
            not target.kind.takes_labels
            and not target.is_off
            and takes_it
            and target.select.takes_wheel_of(cell)
        ):
            return target
    return None
