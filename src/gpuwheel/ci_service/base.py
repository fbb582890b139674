"""What gpuwheel asks of a CI service."""

from collections.abc import Mapping
from dataclasses import dataclass

from gpuwheel.core.errors import UsageError


@dataclass(frozen=True)
class CiEvent:
    """What started a run. A field is empty if the service does not give it."""

    event: str = ""  # It is push, manual, schedule, release, pull_request or the service's word.
    ref: str = ""  # It is a full git ref, such as refs/heads/main.
    repository: str = ""
    ref_name: str = ""  # It is the bare name of the branch or tag, such as main.
    commit: str = ""
    run_id: str = ""

    @property
    def is_pull_request(self) -> bool:
        return self.event.startswith("pull_request")


class CiService:
    """One CI service. A subclass overrides the methods for the features that it has.

    Every service is asked on every machine, so each method checks its own variables first.
    The functions of the same name in `__init__.py` say what the methods are for.
    """

    def event(self) -> CiEvent:
        return CiEvent()

    def withholds_secrets(self) -> bool:
        return False

    def write_outputs(self, values: Mapping[str, str]) -> None:
        return

    def write_summary(self, markdown: str) -> None:
        return

    def annotation(self, severity: str, title: str, text: str) -> str | None:
        return None

    def fold_markers(self, title: str) -> tuple[str, str] | None:
        return None

    def has_identity(self) -> bool:
        """Whether this job may ask for an OIDC token."""
        return False

    def identity_token(self, audience: str) -> str:
        """Fetch an OIDC token that proves to `audience` which job this is."""
        raise UsageError("this CI service gives no identity token")
