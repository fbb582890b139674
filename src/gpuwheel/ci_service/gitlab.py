"""GitLab CI, of which gpuwheel uses only the folded logs."""

import os
import time

from gpuwheel.ci_service.base import CiService


class GitlabCi(CiService):
    """A job of GitLab CI."""

    def fold_markers(self, title: str) -> tuple[str, str] | None:
        if not os.environ.get("GITLAB_CI"):
            return None
        section = f"{int(time.time())}:{os.urandom(16).hex()}"
        start = f"\x1b[0Ksection_start:{section}[collapsed=true]\r\x1b[0K{title}"
        end = f"\x1b[0Ksection_end:{section}\r\x1b[0K"
        return start, end
