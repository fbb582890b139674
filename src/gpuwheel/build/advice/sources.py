"""Explains a source file or a folder that the build system did not find."""

import re

from gpuwheel.build.advice.scene import FROM_THE_REPOSITORY, Scene


def why_no_source(error: str, scene: Scene) -> str:
    """Return why the file that `error` names is missing."""
    for folder in scene.files.empty_submodules():
        if re.search(rf"(?<![\w-]){re.escape(folder.name)}(?![\w.-])", error):
            return scene.about_submodule(folder)
    if re.search(r"\.(so|a)\b", error):
        return "The build links a library by a path that does not exist."
    if scene.is_sdist:
        return (
            f"A source file is missing, so the sdist seems to leave it out. {FROM_THE_REPOSITORY}"
        )
    return (
        "A source file is missing. If a script generates it, run that in `before-build`. "
        "If it lies above the project's folder, set `source` and `subdirectory`."
    )
