"""Talks to the CI service that runs gpuwheel, so that no other package reads its variables.

It takes the environment, and gives plain values: the event, log markers and an identity token.
Outside CI every function here returns an empty value or does nothing. Start with `base.py`.
To support another service, write a `CiService` beside `github.py` and add it to `_SERVICES`.
The text of a workflow needs the settings, so it is made higher up, in `gpuwheel.ci`.
"""

from collections.abc import Mapping

from gpuwheel.ci_service.azure import AzurePipelines
from gpuwheel.ci_service.base import CiEvent as CiEvent
from gpuwheel.ci_service.base import CiService
from gpuwheel.ci_service.github import GithubActions
from gpuwheel.ci_service.gitlab import GitlabCi

_SERVICES: tuple[CiService, ...] = (GithubActions(), AzurePipelines(), GitlabCi())


def event() -> CiEvent:
    """Return what started this run."""
    for service in _SERVICES:
        found = service.event()
        if found != CiEvent():
            return found
    return CiEvent()


def withholds_secrets() -> bool:
    """Whether the service gives this run no secrets, as for a pull request from a fork."""
    return any(service.withholds_secrets() for service in _SERVICES)


def write_outputs(values: Mapping[str, str]) -> None:
    """Hand values of one line each to the later jobs of this run."""
    for service in _SERVICES:
        service.write_outputs(values)


def write_summary(markdown: str) -> None:
    """Add text to the job's summary page."""
    for service in _SERVICES:
        service.write_summary(markdown)


def annotation(severity: str, title: str, text: str) -> str | None:
    """Return the line that, when printed, puts an error or a warning on the run's page."""
    for service in _SERVICES:
        line = service.annotation(severity, title, text)
        if line:
            return line
    return None


def fold_markers(title: str) -> tuple[str, str] | None:
    """Return the lines that start and end a folded section of the log."""
    for service in _SERVICES:
        markers = service.fold_markers(title)
        if markers:
            return markers
    return None


def identity_provider() -> CiService | None:
    """Return the service that can give this job an OIDC token, if one can."""
    for service in _SERVICES:
        if service.has_identity():
            return service
    return None
