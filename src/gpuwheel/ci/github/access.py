"""The permissions and secrets that the publishing job needs, and no more."""

from dataclasses import dataclass, field

from gpuwheel.ci.github.steps import expression
from gpuwheel.settings.model import Settings

JOB_TOKEN = expression("github.token")


@dataclass
class Access:
    """The `permissions` of a job, and the variables that hand it its secrets."""

    permissions: dict[str, str] = field(default_factory=lambda: {"contents": "read"})
    env: dict[str, str] = field(default_factory=dict)


def secrets(*names: str) -> dict[str, str]:
    """Return variables that hold the secrets of the same names.

    The names need no quoting: the settings allow only upper-case letters, digits and underscores.
    """
    return {name: expression(f"secrets.{name}") for name in names}


def publish_access(settings: Settings) -> Access:
    """Return what a job needs to publish to every target that is not switched off."""
    access = Access(env=secrets(*settings.ci.publish_secrets))
    for target in settings.publish:
        if target.is_off:
            continue
        if target.token_variable and target.token_variable != "GITHUB_TOKEN":
            access.env |= secrets(target.token_variable)
        elif target.kind.is_server:
            access.permissions["id-token"] = "write"
            if target.url:  # Few servers other than PyPI offer trusted publishing.
                access.env |= secrets("UV_PUBLISH_TOKEN")
        elif target.is_on_github:
            access.permissions["contents"] = "write"
            access.env[target.token_variable or "GH_TOKEN"] = JOB_TOKEN
        if target.aws_role:
            access.permissions["id-token"] = "write"
        elif target.is_on_s3:
            access.env |= secrets("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    return access
