"""A failed try at a cell, made of a log and a few files, for which no compiler has to run."""

from gpuwheel.build.remedies.failure import FailedTry
from gpuwheel.core.versions import Release
from gpuwheel.settings.model import CellSettings
from gpuwheel.sources.files import SourceFiles
from gpuwheel.toolchain.tools import Cuda
from support.files import write_files


def remedy_for(folder, output, *, libraries=(), source=None, toolkit=(), toolchain="provisioned", **facts):
    """Returns the remedies that would be added, or None. `toolkit` lists the toolkit's files."""
    root = write_files(folder / "cuda", dict.fromkeys(toolkit, ""))
    cuda = Cuda(Release((13, 0)), root, root / "include", root / "lib", (), ())
    files = SourceFiles(write_files(folder / "source", source or {}))
    settings = CellSettings(cuda_libraries=libraries, toolchain=toolchain)
    remedy = FailedTry(output, settings, files, cuda, **facts).remedy()
    return remedy and remedy.added
