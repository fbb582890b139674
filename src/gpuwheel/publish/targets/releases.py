"""Releases and their assets, through GitHub's REST API."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

from gpuwheel.core.errors import GpuwheelError
from gpuwheel.net.github import github_api
from gpuwheel.net.retry import TransientError, with_retries
from gpuwheel.net.web import Refused, Service
from gpuwheel.publish.artifact import Artifact, other_bytes

_UNPROCESSABLE = 422


@dataclass(frozen=True)
class GithubRelease:
    """One release, as the API describes it."""

    id: int
    tag: str
    draft: bool
    immutable: bool
    body: str
    upload_url: str

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            id=data["id"],
            tag=data["tag_name"],
            draft=data["draft"],
            immutable=bool(data.get("immutable")),
            body=data["body"] or "",
            upload_url=data["upload_url"].partition("{")[0],  # It ends in a URI template.
        )


@dataclass(frozen=True)
class Asset:
    """One file on a release."""

    id: int
    name: str
    size: int
    is_whole: bool  # A failed upload may leave an empty asset behind.
    sha256: str | None  # GitHub has none for an old upload.
    download_url: str

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        digest = data.get("digest") or ""
        return cls(
            id=data["id"],
            name=data["name"],
            size=data["size"],
            is_whole=data["state"] == "uploaded",
            sha256=digest.partition("sha256:")[2] or None,
            download_url=data["browser_download_url"],
        )


class GithubReleases:
    """The releases of one repository. Several publishers may work on them at once."""

    def __init__(self, repository: str, token: str | None) -> None:
        self._repository = repository
        self._api = github_api(repository)
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        self._fix = (
            f"Check the name {repository}, "
            "and that the token may write its contents (`contents: write`)."
        )
        self._service = Service("GitHub", token, self._fix, headers=headers)

    def _all(self, path: str) -> Iterator[Any]:
        """Yield the items of every page of a list."""
        url: str | None = f"{self._api}/{path}?per_page=100"
        while url:
            reply = self._service.get(url)
            if reply is None:
                raise GpuwheelError(f"GitHub shows no {path} of {self._repository}", self._fix)
            yield from reply.json()
            url = reply.links.get("next", {}).get("url")

    def published(self, tag: str) -> GithubRelease | None:
        """Return the tag's release, unless it has none or only drafts."""
        reply = self._service.get(f"{self._api}/releases/tags/{quote(tag, safe='')}")
        return GithubRelease.of(reply.json()) if reply else None

    def has_tag(self, tag: str) -> bool:
        return self._service.get(f"{self._api}/git/ref/tags/{quote(tag)}") is not None

    def by_tag(self) -> dict[str, GithubRelease]:
        """Return the release of each tag, or else its oldest draft.

        Several drafts can share a tag, and every publisher must choose the same one.
        """
        releases = map(GithubRelease.of, self._all("releases"))
        ranked = sorted(releases, key=lambda release: (release.draft, release.id), reverse=True)
        return {release.tag: release for release in ranked}

    def find(self, tag: str) -> GithubRelease | None:
        return self.published(tag) or self.by_tag().get(tag)

    def reread(self, release: GithubRelease) -> GithubRelease:
        url = f"{self._api}/releases/{release.id}"
        reply = with_retries(lambda: self._service.request("GET", url))
        return GithubRelease.of(reply.json())

    def find_or_draft(self, tag: str, **fields: object) -> GithubRelease:
        """Return the tag's release, and make a draft with `fields` if it has none.

        It starts as a draft because an immutable release takes no asset once it is published.
        """

        def attempt() -> GithubRelease:
            found = self.find(tag)
            if found:
                return found
            ours = self._draft(tag, fields)
            # Another publisher may have made one too. Ours may not be listed for a while.
            first = self.find(tag) or ours
            if first.draft and first.id >= ours.id:
                return ours
            self.delete(f"releases/{ours.id}")
            return first

        return with_retries(attempt)

    def _draft(self, tag: str, fields: Mapping[str, object]) -> GithubRelease:
        body = {"tag_name": tag, "name": tag, "draft": True, **fields}
        try:
            reply = self._service.request("POST", f"{self._api}/releases", json=body)
        except Refused as error:
            commit = fields.get("target_commitish")
            if not commit or error.status not in (403, 404):
                raise
            fix = (
                f"{self._fix}\nIf the workflows of {commit} differ from the default branch's, "
                f"GITHUB_TOKEN cannot tag it: push the tag {tag} yourself, and publish again."
            )
            raise Refused(error.message, fix, error.status) from None
        return GithubRelease.of(reply.json())

    def update(self, release: GithubRelease, **fields: object) -> GithubRelease:
        url = f"{self._api}/releases/{release.id}"
        body = {"tag_name": release.tag, **fields}
        reply = with_retries(lambda: self._service.request("PATCH", url, json=body))
        return GithubRelease.of(reply.json())

    def delete(self, path: str) -> None:
        """Delete a release or an asset, unless it is gone already."""
        try:
            with_retries(lambda: self._service.request("DELETE", f"{self._api}/{path}"))
        except Refused as error:
            if error.status != 404:
                raise

    def assets(self, release: GithubRelease) -> dict[str, Asset]:
        return {data["name"]: Asset.of(data) for data in self._all(f"releases/{release.id}/assets")}

    def sha256(self, asset: Asset) -> str:
        """Return the asset's sha256, downloading the asset if GitHub does not know it."""
        if asset.sha256:
            return asset.sha256
        url = f"{self._api}/releases/assets/{asset.id}"
        return self._service.sha256(url, headers={"Accept": "application/octet-stream"})

    def upload(
        self, release: GithubRelease, artifact: Artifact, known: Mapping[str, Asset]
    ) -> bool:
        """Upload the artifact unless it is there, and return whether it was new.

        The first attempt relies on the `known` assets, and later attempts list them again.
        """
        attempts = 0

        def attempt() -> bool:
            nonlocal attempts
            attempts += 1
            is_retry = attempts > 1
            assets = self.assets(release) if is_retry else known
            asset = assets.get(artifact.name)
            if asset and asset.is_whole:
                stored = self.sha256(asset)
                if stored != artifact.sha256:
                    where = f"the release {release.tag}"
                    raise other_bytes(artifact.name, where, stored, artifact.sha256)
                return is_retry  # An earlier attempt got through, though it seemed to fail.
            if asset:
                self.delete(f"releases/assets/{asset.id}")
            self._post(release, artifact)
            return True

        return with_retries(attempt)

    def _post(self, release: GithubRelease, artifact: Artifact) -> None:
        """Send the file once, and check that GitHub kept its name and its bytes."""
        name = quote(artifact.name, safe="")  # A bare + would end up as a dot.
        url = f"{release.upload_url}?name={name}"
        headers = {"Content-Type": "application/octet-stream"}
        try:
            with artifact.checked() as copy, copy.open("rb") as file:
                reply = self._service.request("POST", url, content=file, headers=headers)
        except Refused as error:
            if error.status == _UNPROCESSABLE and "already_exists" in error.message:
                raise TransientError(error.message) from None
            raise
        asset = Asset.of(reply.json())
        if asset.name == artifact.name and asset.sha256 in (None, artifact.sha256):
            return
        with suppress(GpuwheelError):
            self.delete(f"releases/assets/{asset.id}")
        if asset.name != artifact.name:
            raise GpuwheelError(
                f"GitHub renamed {artifact.name} to {asset.name}, which installers would not take"
            )
        raise TransientError(f"{artifact.name} was damaged on its way to GitHub")
