"""Chooses this package's build for the installed torch. gpuwheel has put it into the wheel.

Each file that depends on the build is stored below this folder, and a placeholder lies where the
package looks for it. So the package finds its files as it always does, and `start` makes Python
load the stored file in place of the placeholder.

This runs under the user's Python, so it takes only the standard library, and little of it: each
module that it imported would add to the time of the package's own import. So would compiling its
own modules where Python cannot cache bytecode, and it imports those only when it needs them.
"""

from . import choosing, placeholders

BUILD = ""  # `start` sets this to the name of the chosen build.


def start(wheel: "choosing.Table") -> None:
    """Choose the build, and redirect the ways in which a package loads its files."""
    global BUILD  # noqa: PLW0603
    torch = choosing.installed_torch()
    build = torch and choosing.choose(wheel["builds"], torch)
    if not build:
        from . import no_build

        raise ImportError(no_build.message(wheel, torch))
    BUILD = build["name"]
    placeholders.redirect(wheel, build)
    if None in build["files"].values():
        from . import modules

        modules.hide_absent()
    if wheel["has_data"]:
        from . import data_files

        data_files.redirect()
