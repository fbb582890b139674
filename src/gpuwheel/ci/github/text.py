"""A workflow as YAML."""

import re

import yaml

from gpuwheel.ci.github.steps import ACTIONS, Data

HEADER = (
    "# Written by `gpuwheel ci github`. To change it, change the settings and run that again.\n"
)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def represent_text(self, text: str) -> yaml.Node:
        # GitHub reads YAML 1.2, which takes more texts for numbers than PyYAML knows of: 1e3, 0o7.
        style = "|" if "\n" in text else "'" if re.match(r"[+-]?\.?\d", text) else None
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
    text = yaml.dump(workflow, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)
    # The lines of a script are indented further than any that these patterns match.
    for commit, release in ACTIONS.values():
        text = re.sub(rf"(?m)^ {{8}}uses: \S+@{commit}$", rf"\g<0> # {release}", text)
    head, _, jobs = text.partition("\njobs:\n")
    return f"{HEADER}{head}\n\njobs:" + re.sub(r"(?m)^  \S", r"\n\g<0>", jobs)
