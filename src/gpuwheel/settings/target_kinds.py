"""The kinds of publishing target, as facts that other modules ask for in place of the name.

To add a kind, add it to `TARGET_KINDS` and write `publish/targets/NAME.py`.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TargetKind:
    """What is known of one value of `to` without opening the target."""

    # These are the attributes of TargetSettings that it takes besides `to`, `select` and `when`.
    keys: tuple[str, ...]
    # These attributes have a meaning only together with `tag`.
    keys_needing_tag: tuple[str, ...] = ()
    # `url` names a folder or a bucket, and is required.
    has_storage: bool = False
    # `url` may hold fields such as {torch}.
    has_url_fields: bool = False
    # It is a package server: `url` is its upload address, and it may trust a CI job's identity.
    is_server: bool = False
    # It is a GitHub release, even without a `tag`.
    is_release: bool = False
    # It accepts a local version, such as +cu128. If not, it gets each wheel's twin.
    takes_labels: bool = True
    # Its wheels must pass the rules for this destination, such as a size limit.
    limits: Literal["pypi", "github"] | None = None


_S3_KEYS = ("acl", "aws_role", "aws_region")
_RELEASE_KEYS = ("repository", "notes", "token_variable")

TARGET_KINDS = {
    "index": TargetKind(
        keys=("url", "index_url", "variant", "keep_nightlies", "tag", *_S3_KEYS, *_RELEASE_KEYS),
        keys_needing_tag=_RELEASE_KEYS,
        has_storage=True,
    ),
    "files": TargetKind(keys=("url", *_S3_KEYS), has_storage=True, has_url_fields=True),
    "pypi": TargetKind(
        keys=("url", "index_url", "sdist", "wheels", "token_variable"),
        is_server=True,
        takes_labels=False,
        limits="pypi",
    ),
    "github": TargetKind(keys=("tag", "draft", *_RELEASE_KEYS), is_release=True, limits="github"),
}
