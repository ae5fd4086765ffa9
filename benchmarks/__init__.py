"""Benchmarks. They call denserve as a user does, and import none of it."""
