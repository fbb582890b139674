"""The one way in which a command ends early and still succeeds."""


class IdleShard(Exception):
    """This shard has no work here. A batch system starts all shards, however few the cells are."""
