"""Azure Pipelines, of which gpuwheel uses only the folded logs."""

import os

from gpuwheel.ci_service.base import CiService


class AzurePipelines(CiService):
    """A job of Azure Pipelines."""

    def fold_markers(self, title: str) -> tuple[str, str] | None:
        if not os.environ.get("TF_BUILD"):
            return None
        return f"##[group]{title}", "##[endgroup]"
