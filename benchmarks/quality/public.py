"""The public tables, and how each is split. docs/performance.md says where they come from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from denserve_training.tables.options import FileOptions
from denserve_training.tables.reader import TableFile


@dataclass(frozen=True)
class Public:
    target: str
    codes: tuple[str, ...] = ()  # Whole numbers that every model is given as categories.
    task: str | None = None
    is_shuffled: bool = True


@dataclass(frozen=True)
class Case:
    """A table, split for training and testing, with the options that say how to read it."""

    name: str
    train: pa.Table
    test: pa.Table
    target: str
    codes: tuple[str, ...] = ()
    task: str | None = None


TABLES = {
    "credit_default": Public("default"),
    "magic": Public("Class"),
    "spambase": Public("type"),
    "caravan": Public("Purchase"),
    "mlc_churn": Public("churn"),
    "satimage": Public("Class"),
    "cnae9": Public("X1"),
    "ctg": Public("NSP"),
    "bike": Public("cnt"),
    "ames": Public("Sale_Price"),
    "check_times": Public("check_time"),
    "insteval": Public("y", codes=("s", "d", "dept"), task="regression"),
    "adult_train": Public("income", is_shuffled=False),
    "bank_additional": Public("y", is_shuffled=False),
    "breast_cancer_wdbc": Public("diagnosis", is_shuffled=False),
    "pima_diabetes": Public("column_9", is_shuffled=False),
    "optdigits_train": Public("Class", is_shuffled=False),
    "penguins": Public("species", is_shuffled=False),
    "auto_mpg": Public("mpg", is_shuffled=False),
    "california_housing": Public("median_house_value", is_shuffled=False),
}


def load(folder: Path, name: str) -> Case:
    """Read a table from anywhere under a folder, and test on every fourth row."""
    public = TABLES[name]
    path = next(folder.rglob(f"{name}.csv"), None)
    if path is None:
        raise SystemExit(f"there is no {name}.csv under {folder}")
    cells = pa.concat_tables(TableFile(path, FileOptions()).batches())
    if public.is_shuffled:
        cells = cells.take(np.random.default_rng(0).permutation(cells.num_rows))
    is_test = np.arange(cells.num_rows) % 4 == 3
    return Case(name, cells.filter(~is_test), cells.filter(is_test), public.target, public.codes, public.task)
