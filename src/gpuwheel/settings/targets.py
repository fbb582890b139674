"""The model of one [[publish]] table."""

from dataclasses import dataclass

from gpuwheel.settings import kinds
from gpuwheel.settings.keys import Item, key
from gpuwheel.settings.selector import Selector


@dataclass(frozen=True)
class TargetSettings(Item):
    select: Selector = key(kinds.SELECTOR, Selector({}), "The wheels that it takes. Default: all.")
