"""The GitHub release target."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from gpuwheel import ci_service
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import GpuwheelError, UsageError
from gpuwheel.net.github import TOKEN_VARIABLES
from gpuwheel.net.retry import WriteConflict, retry_on_conflict
from gpuwheel.net.web import Refused, read_token
from gpuwheel.publish.artifact import Artifact, Values
from gpuwheel.publish.targets.base import Target, TargetContext
from gpuwheel.publish.targets.listing import Listing
from gpuwheel.publish.targets.notes import with_table
from gpuwheel.publish.targets.releases import Asset, GithubRelease, GithubReleases
from gpuwheel.settings.conditions import REPOSITORY
from gpuwheel.settings.targets import TargetSettings
from gpuwheel.settings.template import Template

MAX_ASSETS = 1000
_NOT_A_TAG = re.compile(r"^$|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|^[/-]|[/.]$|\.lock(/|$)")


def open_target(table: TargetSettings, context: TargetContext) -> Target:
    return GithubTarget(table)


class GithubTarget:
    def __init__(self, settings: TargetSettings) -> None:
        self._settings = settings
        self._event = ci_service.event()
        self._repository = settings.repository or self._event.repository
        if not REPOSITORY.fullmatch(self._repository):
            raise UsageError(
                f"the GitHub repository is not known{settings.where('to')}",
                'Set repository = "OWNER/NAME".',
            )
        self.title = f"github:{self._repository}"
        self._variables = [settings.token_variable] if settings.token_variable else TOKEN_VARIABLES
        self._token = read_token(*self._variables)
        self._ref = self._event.ref_name
        self._api = GithubReleases(self._repository, self._token)
        self._seen: dict[str, tuple[GithubRelease | None, dict[str, Asset]]] = {}
        self._listings: dict[str, Listing] = {}

    def _tag(self, values: Values) -> str:
        if self._ref:  # without it the field stays as it is, which is enough for a dry run
            values = {**values, "ref": self._ref}
        if _NOT_A_TAG.search(tag := (self._settings.tag or Template("v{version}")).render(values)):
            raise UsageError(f"{tag!r} cannot be a git tag{self._settings.where('tag')}")
        return tag

    @cached_property
    def _listed(self) -> dict[str, GithubRelease]:
        """The releases before this run. Listing them for each new tag would take quadratic time."""
        return self._api.by_tag()

    def _look(self, tag: str) -> tuple[GithubRelease | None, dict[str, Asset]]:
        if tag not in self._seen:
            release = self._api.published(tag) or self._listed.get(tag)
            self._seen[tag] = release, self._api.assets(release) if release else {}
        return self._seen[tag]

    def _by_tag(self, artifacts: Sequence[Artifact]) -> dict[str, list[Artifact]]:
        groups = defaultdict(list)
        for artifact in artifacts:
            groups[self._tag(artifact.recorded_wheel.values())].append(artifact)
        return groups

    def _asset(self, artifact: Artifact) -> Asset | None:
        asset = self._look(self._tag(artifact.recorded_wheel.values()))[1].get(artifact.name)
        return asset if asset and asset.is_whole else None

    def place(self, artifact: Artifact) -> str:
        return f"{self.title}/{self._tag(artifact.recorded_wheel.values())}/{artifact.name}"

    def listing(self, project: str, cell: Cell, values: Values) -> Listing:
        tag = self._tag(values)
        if tag not in self._listings:
            release, assets = self._look(tag)
            if release and release.draft and not self._settings.draft:
                assets = {}  # a run was killed before it published them
            self._listings[tag] = Listing(name for name, asset in assets.items() if asset.is_whole)
        return self._listings[tag]

    def stored_sha256(self, artifact: Artifact) -> str | None:
        return self._api.sha256(asset) if (asset := self._asset(artifact)) else None

    def download_url(self, artifact: Artifact) -> str:
        """After `send`: a draft's assets have other addresses."""
        if (asset := self._asset(artifact)) is None:
            raise GpuwheelError(
                f"{artifact.name} has vanished from {self.title}", "Run the same command again."
            )
        return asset.download_url

    def obstacles(self, new: Sequence[Artifact]) -> Iterator[GpuwheelError]:
        for tag, artifacts in self._by_tag(
            [artifact for artifact in new if not self._asset(artifact)]
        ).items():
            release, assets = self._look(tag)
            if release and release.immutable:
                message = f"the release {tag} of {self._repository} is immutable, and lacks {artifacts[0].name}"
                yield GpuwheelError(
                    message,
                    'Give the new wheels a release of their own, as in tag = "v{version}-torch{torch}".',
                )
            if (count := len({*assets, *(artifact.name for artifact in artifacts)})) > MAX_ASSETS:
                message = f"the release {tag} would have {count:,} assets, and GitHub takes {MAX_ASSETS:,}"
                yield GpuwheelError(message, 'Divide them, as in tag = "v{version}-{accelerator}".')

    def require_access(self) -> None:
        if not self._ref and self._settings.tag and "ref" in self._settings.tag.fields:
            raise UsageError(
                f"{{ref}} has no value{self._settings.where('tag')}", "Set $GITHUB_REF_NAME."
            )
        if not self._token:
            raise UsageError(
                f"there is no token for {self.title}", f"Set ${' or $'.join(self._variables)}."
            )

    def send(self, artifacts: Sequence[Artifact], sent: Callable[[Artifact], None]) -> None:
        for tag, group in self._by_tag(artifacts).items():
            fields: dict[str, object] = {
                "generate_release_notes": self._settings.notes,
                "prerelease": all(
                    artifact.recorded_wheel.wheel.name.version.is_prerelease for artifact in group
                ),
            }
            commit = self._commit_for_new_tag(tag)
            if commit:
                fields["target_commitish"] = commit
            release = self._fill(self._api.find_or_draft(tag, **fields), group, sent)
            if release.draft and not self._settings.draft:
                release = self._publish(release, group, sent)
            self._seen[tag] = release, self._api.assets(release)

    def _commit_for_new_tag(self, tag: str) -> str | None:
        """Without a commit, a new tag marks wherever the default branch is by then.

        An existing tag gets none: GitHub would not use it, but would still refuse a commit whose
        workflows differ from the default branch's.
        """
        commit = self._event.commit
        if not commit or self._event.repository != self._repository:
            return None
        release, _ = self._look(tag)
        if release or self._api.has_tag(tag):
            return None
        return commit

    def _fill(
        self,
        release: GithubRelease,
        artifacts: Sequence[Artifact],
        sent: Callable[[Artifact], None],
    ) -> GithubRelease:
        assets = self._api.assets(release)
        for artifact in artifacts:
            if self._api.upload(release, artifact, assets):
                sent(artifact)

        def describe() -> GithubRelease:
            """Notes have no conditional write, so they are read again until they list every wheel."""
            current = self._api.reread(release)
            sizes = {
                name: asset.size
                for name, asset in self._api.assets(release).items()
                if asset.is_whole
            }
            if (body := with_table(current.body, sizes, artifacts)).split() != current.body.split():
                self._api.update(release, body=body)
                raise WriteConflict(f"the notes of the release {release.tag} keep changing")
            return current

        return retry_on_conflict(describe)

    def _publish(
        self, draft: GithubRelease, artifacts: Sequence[Artifact], sent: Callable[[Artifact], None]
    ) -> GithubRelease:
        try:
            return self._api.update(draft, draft=False)
        except Refused:
            if (other := self._api.find(draft.tag)) is None or other.draft:
                raise
        # Another publisher's draft, which the list did not show yet, has taken the tag.
        release = self._fill(other, artifacts, sent)
        if self._api.assets(draft).keys() <= self._api.assets(release).keys():
            self._api.delete(f"releases/{draft.id}")
        return release
