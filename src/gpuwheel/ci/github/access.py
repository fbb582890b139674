"""What the job that publishes must be allowed, and no more."""

from dataclasses import dataclass, field

from gpuwheel.settings.model import Settings

RUNS_TOKEN = "${{ github.token }}"


@dataclass
class Access:
    permissions: dict[str, str] = field(default_factory=lambda: {"contents": "read"})
    env: dict[str, str] = field(default_factory=dict)


def secrets(*names: str) -> dict[str, str]:
    """The settings allow only upper-case letters, digits and underscores in a name."""
    return {name: f"${{{{ secrets.{name} }}}}" for name in names}


def publishers_access(settings: Settings) -> Access:
    access = Access(env=secrets(*settings.ci.publish_secrets))
    for target in (target for target in settings.publish if not target.is_off):
        if target.token_variable and target.token_variable != "GITHUB_TOKEN":
            access.env |= secrets(target.token_variable)
        elif target.kind.is_server:
            access.permissions["id-token"] = "write"
            access.env |= (
                secrets("UV_PUBLISH_TOKEN") if target.url else {}
            )  # few other servers trust GitHub
        elif target.is_on_github:
            access.permissions["contents"] = "write"
            access.env[target.token_variable or "GH_TOKEN"] = RUNS_TOKEN
        if target.aws_role:
            access.permissions["id-token"] = "write"
        elif target.is_on_s3:
            access.env |= secrets("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    return access
