"""Where GitHub's REST API is, and which variables hold its token, in CI or outside it."""

import os

TOKEN_VARIABLES = ("GH_TOKEN", "GITHUB_TOKEN")


def github_api(repository: str) -> str:
    """Return the API's address for a repository that is given as OWNER/NAME."""
    server = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
    return f"{server}/repos/{repository}"


def github_token() -> str:
    """Return the token, or an empty string if none is set."""
    for variable in TOKEN_VARIABLES:
        token = os.environ.get(variable)
        if token:
            return token.strip()
    return ""
