"""The benchmark's one error."""


class BenchmarkError(Exception):
    """The run cannot give figures that mean anything. A missed target is not one of these."""
