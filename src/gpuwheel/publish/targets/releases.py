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

_INVALID = 422


@dataclass(frozen=True)
class GithubRelease:
    id: int
    tag: str
    draft: bool
    immutable: bool
    body: str
    upload_url: str

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        upload_url = data["upload_url"].partition("{")[0]
        return cls(
            data["id"],
            data["tag_name"],
            data["draft"],
            bool(data.get("immutable")),
            data["body"] or "",
            upload_url,
        )


@dataclass(frozen=True)
class Asset:
    id: int
    name: str
    size: int
    is_whole: bool  # a failed upload may leave an empty one behind
    sha256: str | None  # GitHub has none for an old upload
    download_url: str

    @classmethod
    def of(cls, data: Mapping[str, Any]) -> Self:
        sha256 = (data.get("digest") or "").partition("sha256:")[2] or None
        return cls(
            data["id"],
            data["name"],
            data["size"],
            data["state"] == "uploaded",
            sha256,
            data["browser_download_url"],
        )


class GithubReleases:
    def __init__(self, repository: str, token: str | None) -> None:
        self._repository = repository
        self._api = github_api(repository)
        headers = {"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"}
        headers |= {"Authorization": f"Bearer {token}"} if token else {}
        self._fix = f"Check the name {repository}, and that the token may write its contents (`contents: write`)."
        self._service = Service("GitHub", token, self._fix, headers=headers)

    def _all(self, path: str) -> Iterator[Any]:
        url: str | None = f"{self._api}/{path}?per_page=100"
        while url:
            if (reply := self._service.get(url)) is None:
                raise GpuwheelError(f"GitHub shows no {path} of {self._repository}", self._fix)
            yield from reply.json()
            url = reply.links.get("next", {}).get("url")

    def published(self, tag: str) -> GithubRelease | None:
        reply = self._service.get(f"{self._api}/releases/tags/{quote(tag, safe='')}")
        return GithubRelease.of(reply.json()) if reply else None

    def has_tag(self, tag: str) -> bool:
        return self._service.get(f"{self._api}/git/ref/tags/{quote(tag)}") is not None

    def by_tag(self) -> dict[str, GithubRelease]:
        """List drafts too, of which several can share a tag. Every publisher takes the oldest."""
        releases = map(GithubRelease.of, self._all("releases"))
        ranked = sorted(releases, key=lambda release: (release.draft, release.id), reverse=True)
        return {release.tag: release for release in ranked}

    def find(self, tag: str) -> GithubRelease | None:
        return self.published(tag) or self.by_tag().get(tag)

    def reread(self, release: GithubRelease) -> GithubRelease:
        return GithubRelease.of(
            with_retries(
                lambda: self._service.request("GET", f"{self._api}/releases/{release.id}")
            ).json()
        )

    def find_or_draft(self, tag: str, **fields: object) -> GithubRelease:
        """A new release starts as a draft, since an immutable one takes no asset once it is published."""

        def attempt() -> GithubRelease:
            if found := self.find(tag):
                return found
            ours = self._draft(tag, fields)
            first = self.find(tag) or ours  # a new draft may be missing from the list for a while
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
        url, body = f"{self._api}/releases/{release.id}", {"tag_name": release.tag, **fields}
        return GithubRelease.of(
            with_retries(lambda: self._service.request("PATCH", url, json=body)).json()
        )

    def delete(self, path: str) -> None:
        try:
            with_retries(lambda: self._service.request("DELETE", f"{self._api}/{path}"))
        except Refused as error:
            if error.status != 404:
                raise

    def assets(self, release: GithubRelease) -> dict[str, Asset]:
        return {data["name"]: Asset.of(data) for data in self._all(f"releases/{release.id}/assets")}

    def sha256(self, asset: Asset) -> str:
        url = f"{self._api}/releases/assets/{asset.id}"
        return asset.sha256 or self._service.sha256(
            url, headers={"Accept": "application/octet-stream"}
        )

    def upload(
        self, release: GithubRelease, artifact: Artifact, known: Mapping[str, Asset]
    ) -> bool:
        """Whether it had to be uploaded. `known` spares the first attempt a listing."""
        listings = iter([known])

        def attempt() -> bool:
            assets = next(listings, None)
            asset = (self.assets(release) if assets is None else assets).get(artifact.name)
            if asset and asset.is_whole:
                if (held := self.sha256(asset)) != artifact.sha256:
                    raise other_bytes(
                        artifact.name, f"the release {release.tag}", held, artifact.sha256
                    )
                return assets is None
            if asset:
                self.delete(f"releases/assets/{asset.id}")
            self._post(release, artifact)
            return True

        return with_retries(attempt)

    def _post(self, release: GithubRelease, artifact: Artifact) -> None:
        url = f"{release.upload_url}?name={quote(artifact.name, safe='')}"  # a bare + would end up as a dot
        try:
            with artifact.checked() as copy, copy.open("rb") as file:
                reply = self._service.request(
                    "POST", url, content=file, headers={"Content-Type": "application/octet-stream"}
                )
        except Refused as error:
            if error.status == _INVALID and "already_exists" in error.message:
                raise TransientError(error.message) from None
            raise
        asset = Asset.of(reply.json())
        if asset.name != artifact.name or asset.sha256 not in (None, artifact.sha256):
            with suppress(GpuwheelError):
                self.delete(f"releases/assets/{asset.id}")
            if asset.name != artifact.name:
                raise GpuwheelError(
                    f"GitHub renamed {artifact.name} to {asset.name}, which installers would not take"
                )
            raise TransientError(f"{artifact.name} was damaged on its way to GitHub")
