"""Writes a workflow as YAML."""

import re

import yaml

from gpuwheel.ci.github.steps import ACTIONS, Data

HEADER = (
    "# Written by `gpuwheel ci github`. To change it, change the settings and run that again.\n"
)


class _Dumper(yaml.SafeDumper):
    """Writes YAML as people write workflows: with no anchors, and with indented lists."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_text(self, text: str) -> yaml.Node:
        style = None
        if "\n" in text:
            style = "|"
        elif re.match(r"[+-]?\.?\d", text):
            # GitHub reads YAML 1.2, in which 1e3 and 0o7 are numbers. PyYAML would not quote them.
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_items(self, items: list[object]) -> yaml.Node:
        is_short = all(isinstance(item, str) for item in items) and len(str(items)) < 90
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_short)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)


def is_generated(text: str) -> bool:
    """Whether some version of gpuwheel wrote this workflow."""
    return text.startswith("# Written by `gpuwheel ci github")


def as_yaml(workflow: Data) -> str:
    """Return the file's text, with each action's release as a comment and a gap before each job."""
    text = yaml.dump(workflow, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)
    # The patterns below cannot match in a user's script, whose lines are indented further.
    for commit, release in ACTIONS.values():
        text = re.sub(rf"(?m)^ {{8}}uses: \S+@{commit}$", rf"\g<0> # {release}", text)
    head, _, jobs = text.partition("\njobs:\n")
    spaced_jobs = re.sub(r"(?m)^  \S", r"\n\g<0>", jobs)
    return f"{HEADER}{head}\n\njobs:{spaced_jobs}"
