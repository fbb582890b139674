"""GitHub Actions, as a running job sees it."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gpuwheel.ci_service.base import CiEvent, CiService
from gpuwheel.core.errors import UsageError
from gpuwheel.core.files import writing_to

_IDENTITY_URL = "ACTIONS_ID_TOKEN_REQUEST_URL"


class GithubActions(CiService):
    """A job of GitHub Actions.

    Only the log commands need $GITHUB_ACTIONS. Users may set the other variables by hand.
    """

    def event(self) -> CiEvent:
        name = os.environ.get("GITHUB_EVENT_NAME", "")
        return CiEvent(
            event=name.replace("workflow_dispatch", "manual"),
            ref=os.environ.get("GITHUB_REF", ""),
            repository=os.environ.get("GITHUB_REPOSITORY", ""),
            ref_name=os.environ.get("GITHUB_REF_NAME", ""),
            commit=os.environ.get("GITHUB_SHA", ""),
            run_id=os.environ.get("GITHUB_RUN_ID", ""),
        )

    def withholds_secrets(self) -> bool:
        """Whether this is a pull request from a fork or from Dependabot."""
        event = self.event()
        if not event.is_pull_request:
            return False
        if os.environ.get("GITHUB_ACTOR") == "dependabot[bot]":
            return True
        with suppress(OSError, ValueError, LookupError):
            payload = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())
            origin = payload["pull_request"]["head"]["repo"]  # It is null for a deleted fork.
            return origin is None or origin["full_name"].lower() != event.repository.lower()
        return False

    def write_outputs(self, values: Mapping[str, str]) -> None:
        _append("GITHUB_OUTPUT", "".join(f"{name}={value}\n" for name, value in values.items()))

    def write_summary(self, markdown: str) -> None:
        _append("GITHUB_STEP_SUMMARY", markdown)

    def annotation(self, severity: str, title: str, text: str) -> str | None:
        if not os.environ.get("GITHUB_ACTIONS"):
            return None
        escaped = text.replace("%", "%25").replace("\n", "%0A")
        return f"::{severity} title={title}::{escaped}"

    def fold_markers(self, title: str) -> tuple[str, str] | None:
        if not os.environ.get("GITHUB_ACTIONS"):
            return None
        return f"::group::{title}", "::endgroup::"

    def has_identity(self) -> bool:
        return bool(os.environ.get(_IDENTITY_URL))

    def identity_token(self, audience: str) -> str:
        from gpuwheel.net.web import Service, read_token  # httpx is slow to import.

        secret = read_token("ACTIONS_ID_TOKEN_REQUEST_TOKEN")
        fix = "Give the job `id-token: write`."
        headers = {"Authorization": f"Bearer {secret}"}
        service = Service("GitHub's token service", secret, fix, headers=headers)
        url = os.environ[_IDENTITY_URL]
        separator = "&" if "?" in url else "?"
        reply = service.get(f"{url}{separator}audience={audience}")
        with suppress(ValueError, LookupError, TypeError):
            if reply:
                return str(reply.json()["value"])
        raise UsageError("GitHub gave this job no identity token", fix)


def _append(variable: str, text: str) -> None:
    """Add `text` to the file that `variable` names, if it is set."""
    name = os.environ.get(variable)
    if name:
        with writing_to(Path(name)), Path(name).open("a", encoding="utf-8") as file:
            file.write(text)
