"""Servers to compare denserve with. Each file stands alone, so that it can run in an environment of its own."""
