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
_DEFAULT_TAG = Template("v{version}")
# This finds what git does not allow in the name of a ref.
_NOT_A_TAG = re.compile(r"^$|[\x00-\x20\x7f~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|^[/-]|[/.]$|\.lock(/|$)")


def open_target(table: TargetSettings, context: TargetContext) -> Target:
    return GithubTarget(table)


class GithubTarget:
    """A `Target` that attaches files to releases. Fields in `tag` spread them over several."""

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
        self._api = GithubReleases(self._repository, self._token)
        self._releases: dict[str, tuple[GithubRelease | None, dict[str, Asset]]] = {}
        self._listings: dict[str, Listing] = {}

    def _tag(self, values: Values) -> str:
        if self._event.ref_name:  # Without it, {ref} stays as it is, which suffices for a dry run.
            values = {**values, "ref": self._event.ref_name}
        tag = (self._settings.tag or _DEFAULT_TAG).render(values)
        if _NOT_A_TAG.search(tag):
            raise UsageError(f"{tag!r} cannot be a git tag{self._settings.where('tag')}")
        return tag

    def _tag_of(self, artifact: Artifact) -> str:
        return self._tag(artifact.recorded_wheel.values())

    @cached_property
    def _listed(self) -> dict[str, GithubRelease]:
        """The releases before this run. Listing them for each new tag would take quadratic time."""
        return self._api.by_tag()

    def _release_and_assets(self, tag: str) -> tuple[GithubRelease | None, dict[str, Asset]]:
        """Return the tag's release, if any, and its assets. GitHub is asked only once."""
        if tag not in self._releases:
            release = self._api.published(tag) or self._listed.get(tag)
            assets = self._api.assets(release) if release else {}
            self._releases[tag] = release, assets
        return self._releases[tag]

    def _by_tag(self, artifacts: Sequence[Artifact]) -> dict[str, list[Artifact]]:
        groups = defaultdict(list)
        for artifact in artifacts:
            groups[self._tag_of(artifact)].append(artifact)
        return groups

    def _asset(self, artifact: Artifact) -> Asset | None:
        """Return the complete asset that has the artifact's name, if there is one."""
        _, assets = self._release_and_assets(self._tag_of(artifact))
        asset = assets.get(artifact.name)
        if asset and asset.is_whole:
            return asset
        return None

    def place(self, artifact: Artifact) -> str:
        return f"{self.title}/{self._tag_of(artifact)}/{artifact.name}"

    def listing(self, project: str, cell: Cell | None, values: Values) -> Listing:
        tag = self._tag(values)
        if tag not in self._listings:
            release, assets = self._release_and_assets(tag)
            if release and release.draft and not self._settings.draft:
                assets = {}  # A run was killed before it published them.
            self._listings[tag] = Listing(name for name, asset in assets.items() if asset.is_whole)
        return self._listings[tag]

    def stored_sha256(self, artifact: Artifact) -> str | None:
        asset = self._asset(artifact)
        return self._api.sha256(asset) if asset else None

    def download_url(self, artifact: Artifact) -> str:
        """Return the asset's public address. Call it after `send`, as a draft's address differs."""
        asset = self._asset(artifact)
        if asset is None:
            message = f"{artifact.name} has vanished from {self.title}"
            raise GpuwheelError(message, "Run the same command again.")
        return asset.download_url

    def obstacles(self, new: Sequence[Artifact]) -> Iterator[GpuwheelError]:
        to_upload = [artifact for artifact in new if not self._asset(artifact)]
        for tag, artifacts in self._by_tag(to_upload).items():
            release, assets = self._release_and_assets(tag)
            if release and release.immutable:
                yield GpuwheelError(
                    f"the release {tag} of {self._repository} is immutable, "
                    f"and lacks {artifacts[0].name}",
                    "Give the new wheels a release of their own, "
                    'as in tag = "v{version}-torch{torch}".',
                )
            count = len(assets.keys() | {artifact.name for artifact in artifacts})
            if count > MAX_ASSETS:
                yield GpuwheelError(
                    f"the release {tag} would have {count:,} assets, "
                    f"and GitHub takes {MAX_ASSETS:,}",
                    'Divide them, as in tag = "v{version}-{accelerator}".',
                )

    def require_access(self) -> None:
        template = self._settings.tag
        if template and "ref" in template.fields and not self._event.ref_name:
            message = f"{{ref}} has no value{self._settings.where('tag')}"
            raise UsageError(message, "Set $GITHUB_REF_NAME.")
        if not self._token:
            fix = f"Set ${' or $'.join(self._variables)}."
            raise UsageError(f"there is no token for {self.title}", fix)

    def send(self, artifacts: Sequence[Artifact], sent: Callable[[Artifact], None]) -> None:
        for tag, group in self._by_tag(artifacts).items():
            versions = [artifact.recorded_wheel.wheel.name.version for artifact in group]
            fields: dict[str, object] = {
                "generate_release_notes": self._settings.notes,
                "prerelease": all(version.is_prerelease for version in versions),
            }
            commit = self._commit_for_new_tag(tag)
            if commit:
                fields["target_commitish"] = commit
            release = self._fill(self._api.find_or_draft(tag, **fields), group, sent)
            if release.draft and not self._settings.draft:
                release = self._publish(release, group, sent)
            self._releases[tag] = release, self._api.assets(release)

    def _commit_for_new_tag(self, tag: str) -> str | None:
        """Return the commit of this run, if `tag` is new and belongs in the run's repository.

        Without a commit, a new tag marks wherever the default branch is by then. An existing tag
        gets none: GitHub would not use it, but would still refuse a commit whose workflows differ
        from the default branch's.
        """
        if not self._event.commit or self._event.repository != self._repository:
            return None
        release, _ = self._release_and_assets(tag)
        if release or self._api.has_tag(tag):
            return None
        return self._event.commit

    def _fill(
        self,
        release: GithubRelease,
        artifacts: Sequence[Artifact],
        sent: Callable[[Artifact], None],
    ) -> GithubRelease:
        """Upload the artifacts, list them in the notes, and return the release as it then is."""
        assets = self._api.assets(release)
        for artifact in artifacts:
            if self._api.upload(release, artifact, assets):
                sent(artifact)
        return retry_on_conflict(lambda: self._update_notes(release, artifacts))

    def _update_notes(self, release: GithubRelease, artifacts: Sequence[Artifact]) -> GithubRelease:
        """Return the release if its notes list every wheel. If not, write them and raise.

        Notes have no conditional write, so another publisher may undo ours. The WriteConflict
        makes the caller read them again.
        """
        current = self._api.reread(release)
        assets = self._api.assets(release)
        sizes = {name: asset.size for name, asset in assets.items() if asset.is_whole}
        body = with_table(current.body, sizes, artifacts)
        if body.split() != current.body.split():
            self._api.update(release, body=body)
            raise WriteConflict(f"the notes of the release {release.tag} keep changing")
        return current

    def _publish(
        self, draft: GithubRelease, artifacts: Sequence[Artifact], sent: Callable[[Artifact], None]
    ) -> GithubRelease:
        """Turn the draft into a public release."""
        try:
            return self._api.update(draft, draft=False)
        except Refused:
            other = self._api.find(draft.tag)
            if other is None or other.draft:
                raise
        # Another publisher's draft, which the list did not show yet, has taken the tag.
        release = self._fill(other, artifacts, sent)
        if self._api.assets(draft).keys() <= self._api.assets(release).keys():
            self._api.delete(f"releases/{draft.id}")
        return release
