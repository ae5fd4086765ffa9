"""Real servers, commands and tiny models for the tests."""

from benchmarks.harness import DENSERVE, Server, free_port, serving, wait_for
from support.buckets import copy_into, in_folder_and_bucket, put
from support.commands import Ran, run, spawn, without_tensorflow
from support.graphs import write_bare, write_dense, write_graph
from support.paths import EXAMPLES, PYTHON_VERSION, ROOT
from support.programs import require_program
from support.samples import roasts, write_csv

__all__ = [
    "DENSERVE",
    "EXAMPLES",
    "PYTHON_VERSION",
    "ROOT",
    "Ran",
    "Server",
    "copy_into",
    "free_port",
    "in_folder_and_bucket",
    "put",
    "require_program",
    "roasts",
    "run",
    "serving",
    "spawn",
    "wait_for",
    "without_tensorflow",
    "write_bare",
    "write_csv",
    "write_dense",
    "write_graph",
]
