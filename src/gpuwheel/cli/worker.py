"""The first process in a container: `python -m gpuwheel.cli.worker FOLDER`."""

import sys
from pathlib import Path

from gpuwheel.cli.progress import Progress
from gpuwheel.core.errors import INTERRUPTED, Cancelled
from gpuwheel.pipeline.worker import work

if __name__ == "__main__":
    try:
        work(Path(sys.argv[1]), Progress())
    except (KeyboardInterrupt, Cancelled):
        sys.exit(INTERRUPTED)
