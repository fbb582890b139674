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
from gpuwheel.settings.template import PORTABLE_FIELDS, Template

_ACLS = (
    "private",
    "public-read",
    "authenticated-read",
    "bucket-owner-read",
    "bucket-owner-full-control",
)
_ROLE = re.compile(r"arn:aws[a-z-]*:iam::\d{12}:role/[\w+=,.@/-]+", re.ASCII)
_REGION = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")
_FOR_TAGS = (Condition(event=("push",), tag=("**",)),)


def address_problem(text: str, *, web: bool) -> str | None:
    """Return what is wrong with a web address or, without `web`, with a place to store files.

    The message never quotes the text, which may hold a secret.
    """
    if re.match(r"[\w+]+://[^/]*@", text):
        return "an address cannot hold a user or a password; credentials come from variables"
    if web:
        if re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", text):
            return None
        return "expected an address that starts with https:// and has no query"
    if not text.strip() or ("://" in text and not re.match(r"s3://[^/]|file:///", text)):
        return "expected a folder or s3://BUCKET/PREFIX"
    return None


@dataclass(frozen=True)
class TargetSettings(Item):
    """One [[publish]] table. Ask its properties or its `kind`, and do not compare `to`."""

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
        "Where installers read it. `index`: for the front page's commands; default: the page's "
        "own address. `pypi`: required with `url`.",
    )
    variant: Template | None = key(
        kinds.TEMPLATE,
        None,
        "`index`: the sub-index of a wheel. Default: `{accelerator}-torch{torch}`, without torch "
        "where the label has none, and with the C++ ABI where `cxx11-abi` is set.",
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
        "`github`: the release's tag; default: `v{version}`. `index`: keep the wheels on the "
        "release with this tag. `{ref}` is the name of the run's branch or tag.",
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
        "The variable that holds the token. Default: `UV_PUBLISH_TOKEN` for `pypi`; `GH_TOKEN` or "
        "`GITHUB_TOKEN`.",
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
        """Whether the target publishes in this run, as opposed to making a dry run.

        A workflow also runs for every push to a branch. So, without `when`, an unattended run
        publishes only for a pushed tag.
        """
        conditions = self.when
        if conditions is None:
            if not unattended:
                return True
            conditions = _FOR_TAGS
        return any(condition.holds(ci_event) for condition in conditions)

    def problems(self) -> Iterator[tuple[str, str]]:
        if "to" not in self.places:
            yield "to", f"a target needs `to`: one of {', '.join(TARGET_KINDS)}"
            return
        for attribute in sorted(self.places.keys() - {"to", "select", "when", *self.kind.keys}):
            name = attribute.replace("_", "-")
            yield attribute, f'`{name}` has no meaning with to = "{self.to}"'
        if "wheels" in self.kind.keys and not (self.wheels or self.sdist):
            message = "the target takes neither wheels nor the sdist; `when = []` switches it off"
            yield "wheels", message
        yield from self._problems_with_addresses()
        yield from self._problems_with_values()
        for attribute in self.kind.keys_needing_tag:
            if attribute in self.places and not self.tag:
                yield attribute, "an index needs a `tag` to keep its wheels on GitHub"

    def _problems_with_addresses(self) -> Iterator[tuple[str, str]]:
        kind = self.kind
        if self.url:
            problem = address_problem(self.url.text, web=kind.is_server)
            if problem:
                yield "url", problem
            if self.url.fields and not kind.has_url_fields:
                message = (
                    'only to = "files" takes fields in `url`; an index is divided by `variant`'
                )
                yield "url", message
        elif kind.has_storage:
            yield "to", f'to = "{self.to}" needs a `url`: a folder or s3://BUCKET/PREFIX'
        if self.index_url is not None:
            problem = address_problem(self.index_url, web=True)
            if problem:
                yield "index_url", problem
        if kind.is_server and bool(self.url) != bool(self.index_url):
            message = (
                "a server other than PyPI needs both `url`, for uploads, "
                "and `index-url`, to see what it has"
            )
            yield "url", message
        if self.acl and self.url and not self.is_on_s3:
            yield "acl", "only objects on S3 have an ACL"
        for attribute in ("aws_role", "aws_region"):
            if attribute in self.places and self.is_in_folder:
                yield attribute, "it needs a `url` on S3"

    def _problems_with_values(self) -> Iterator[tuple[str, str]]:
        if self.tag:
            known = [name for name in PORTABLE_FIELDS if name != "wheel"]
            for name in sorted(self.tag.fields - set(known)):
                yield "tag", kinds.unknown("field", name, known)
        if self.aws_role is not None and not _ROLE.fullmatch(self.aws_role):
            yield "aws_role", "expected arn:aws:iam::ACCOUNT:role/NAME"
        if self.aws_region is not None and not _REGION.fullmatch(self.aws_region):
            yield "aws_region", "expected a region such as us-east-1"
        if self.token_variable is not None and not _VARIABLE.fullmatch(self.token_variable):
            message = "expected the upper-case name of a variable, not the token itself"
            yield "token_variable", message


def for_pypi(
    cell: Cell, targets: Sequence[TargetSettings], *, with_sdist: bool = False
) -> TargetSettings | None:
    """Return the first target like PyPI that takes the cell's wheel or, `with_sdist`, its sdist.

    A target is like PyPI if it refuses labels.
    """
    for target in targets:
        if target.kind.takes_labels or target.is_off:
            continue
        takes_it = target.sdist if with_sdist else target.wheels
        if takes_it and target.select.takes_wheel_of(cell):
            return target
    return None
