"""The target for PyPI and the servers that speak its protocol. uv does the uploads."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from urllib.parse import urldefrag, urlsplit

from packaging.utils import canonicalize_name

from gpuwheel import ci_service
from gpuwheel.core.cell import Cell
from gpuwheel.core.errors import CommandError, GpuwheelError, UsageError
from gpuwheel.net.links import links_on
from gpuwheel.net.uv import Uv
from gpuwheel.net.web import Service, hide, read_token
from gpuwheel.publish.artifact import Artifact, Values
from gpuwheel.publish.targets.base import Target, TargetContext
from gpuwheel.publish.targets.listing import Listing
from gpuwheel.settings.targets import TargetSettings

_TRUSTED_CI = ("GITLAB_CI", "BUILDKITE", "CIRCLECI")
_FIXES = {
    "14 days": "PyPI takes no new file for a release that is older than 14 days. Publish a new version.",
    "previously used": "PyPI never takes a deleted file's name again. Raise the version or `build-number`.",
    "too large": "Ask PyPI to raise the project's limit, or drop architectures.",
    "403 forbidden": "Check that the token, or the trusted publisher, is for this project.",
}


def default_index(uv: Uv) -> str:
    """The index that goes with uv's default upload address, whatever mirror this machine installs from."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_")}
    arguments = [
        "pip",
        "compile",
        "--no-config",
        "--offline",
        "--no-header",
        "--emit-index-url",
        "empty.in",
    ]
    printed = uv.run(arguments, "asking uv for PyPI's address", files={"empty.in": []}, env=env)
    if not (match := re.search(r"--index-url (\S+)", printed)):
        raise GpuwheelError("uv does not say where PyPI is", "Set `url` and `index-url`.")
    return match[1]


def open_target(table: TargetSettings, context: TargetContext) -> Target:
    return PypiTarget(table, context.uv)


class PypiTarget:
    def __init__(self, settings: TargetSettings, uv: Uv) -> None:
        self._settings, self._uv = settings, uv
        self.title = settings.url.text if settings.url else "PyPI"
        self._variable = settings.token_variable or "UV_PUBLISH_TOKEN"
        self._login: tuple[str, str] | None = None
        if token := read_token(self._variable):
            self._login = ("__token__", token)
        elif not settings.token_variable and (password := os.environ.get("UV_PUBLISH_PASSWORD")):
            self._login = (os.environ.get("UV_PUBLISH_USERNAME", "__token__"), password)
        self._secret = self._login and self._login[1]
        self._service = Service(
            self.title, self._secret, f"Check `index-url` and ${self._variable}."
        )
        self._projects: dict[str, dict[str, str]] = {}
        self._listings: dict[str, Listing] = {}

    @cached_property
    def _index(self) -> str:
        return (self._settings.index_url or default_index(self._uv)).rstrip("/")

    def _login_for(self, url: str) -> tuple[str, str] | None:
        """A private server wants it for reading too. No other host gets to see it."""
        return self._login if urlsplit(url)[:2] == urlsplit(self.title)[:2] else None

    def _files(self, project: str) -> dict[str, str]:
        """The address of each, by name."""
        if (project := canonicalize_name(project)) not in self._projects:
            url = f"{self._index}/{project}/"
            reply = self._service.get(
                url, headers={"Accept": "text/html"}, auth=self._login_for(url)
            )
            links = links_on(reply.text, str(reply.url)) if reply else ()
            self._projects[project] = {link.file: link.url for link in links}
        return self._projects[project]

    def place(self, artifact: Artifact) -> str:
        return f"{self.title.rstrip('/')}/{artifact.name}"

    def listing(self, project: str, cell: Cell, values: Values) -> Listing:
        if not project:
            raise UsageError(
                f"--missing needs the project's name to ask {self.title}",
                "Give it in pyproject.toml.",
            )
        if project not in self._listings:
            self._listings[project] = Listing(self._files(project))
        return self._listings[project]

    def stored_sha256(self, artifact: Artifact) -> str | None:
        if (
            link := self._files(artifact.recorded_wheel.wheel.name.distribution).get(artifact.name)
        ) is None:
            return None
        url, fragment = urldefrag(link)
        return fragment.partition("sha256=")[2] or self._service.sha256(
            url, auth=self._login_for(url)
        )

    def obstacles(self, new: Sequence[Artifact]) -> Iterator[GpuwheelError]:
        yield from ()  # no API tells of PyPI's deadline or of a project's quota

    def require_access(self) -> None:
        if not (
            self._login or ci_service.identity_provider() or any(map(os.environ.get, _TRUSTED_CI))
        ):
            fix = f"Set ${self._variable}, or use trusted publishing from a CI job with `id-token: write`."
            raise UsageError(f"there is no token for {self.title}", fix)

    def send(self, artifacts: Sequence[Artifact], sent: Callable[[Artifact], None]) -> None:
        # The sdist goes last: alone, it would make every installer compile.
        for artifact in sorted(artifacts, key=lambda artifact: not artifact.is_wheel):
            if self.stored_sha256(artifact) is None:
                self._upload(artifact)
                sent(artifact)

    def _upload(self, artifact: Artifact) -> None:
        """One file for each call, since a trusted publisher's token lasts 15 minutes. uv backs off by itself."""
        env = {
            name: value for name, value in os.environ.items() if not name.startswith("UV_PUBLISH_")
        }
        if self._login:
            env["UV_PUBLISH_USERNAME"], env["UV_PUBLISH_PASSWORD"] = self._login
        arguments = [
            "publish",
            "--no-config",
            f"--trusted-publishing={'never' if self._login else 'always'}",
        ]
        if self._settings.url:
            arguments.append(f"--publish-url={self._settings.url.text}")
        try:
            with artifact.checked() as copy:
                arguments.append(glob.escape(str(copy)))
                self._uv.run(arguments, "the upload", env=env, uploads=True)
        except CommandError as error:
            self._projects.clear()
            if (
                self.stored_sha256(artifact) == artifact.sha256
            ):  # only the answer was lost, or another publisher was first
                return
            said = hide(
                error.output[max(error.output.find("error:"), 0) :].removeprefix("error:").strip(),
                [self._secret],
            )
            fix = next((fix for sign, fix in _FIXES.items() if sign in said.lower()), "")
            raise GpuwheelError(f"{self.title} did not take {artifact.name}\n{said}", fix) from None
