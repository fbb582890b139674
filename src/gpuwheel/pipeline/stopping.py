"""The ways in which a command stops early without an error."""


class IdleShard(Exception):
    """This shard has no work here. A batch system starts all shards, however few the cells are."""


def end_commands() -> None:
    """End the programs that an interrupted command has left running."""
    from gpuwheel.hosts.local import end_leftovers  # It is slow to import.

    end_leftovers()
