from support.ci import ask, outputs, outside_ci, workflow  # noqa: F401
