"""Times `denserve outcomes` on a large made-up prediction log, and then on the nights that follow."""

import tempfile
from argparse import ArgumentParser
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.markdown import print_head, print_row
from benchmarks.quality.models import command
from benchmarks.scale import timed

DAYS = 100
DAY_SECONDS = 86_400
START = 1_700_000_000
REQUEST_ROWS = 10
LINE = (
    '{"time":"%s","request_id":"0123456789abcdef-%d","model":"m","version":1,"row":%d,"id":{"customer":"c%d"},'
    '"features":{"age":%d,"spend":61.25,"calls":3,"plan":"basic"},"prediction":%d,"probability":%.6f}\n'
)


def chance(ages: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp((50 - ages) / 10))


def train(folder: Path) -> None:
    random = np.random.default_rng(0)
    ages = random.integers(20, 80, 2000)
    table = {"customer": np.arange(len(ages)), "age": ages, "spend": random.normal(60, 9, len(ages)), "calls": 3}
    pd.DataFrame(table | {"plan": "basic", "left": 1 * (random.random(len(ages)) < chance(ages))}).to_csv(
        folder / "table.csv", index=False
    )
    command("train", folder / "table.csv", "--target", "left", "--id", "customer", "--name", "m", "--models", folder)


def serve_day(log: Path, day: int, rows: int, customers: int) -> pd.DataFrame:
    """Write a day's log, and return the outcomes of a tenth of its rows, each at a time of its own."""
    random = np.random.default_rng(day)
    ids = random.integers(customers, size=rows)
    ages = random.integers(20, 80, rows)
    times = START + DAY_SECONDS * (day + np.arange(rows) / rows)
    with (log / f"predictions-{day:019d}-1.jsonl").open("w") as file:
        for at, (customer, age, p) in enumerate(zip(ids.tolist(), ages.tolist(), chance(ages).tolist(), strict=True)):
            if at % REQUEST_ROWS == 0:
                time = datetime.fromtimestamp(times[at], UTC).isoformat()
            file.write(
                LINE % (time, (day * rows + at) // REQUEST_ROWS, at % REQUEST_ROWS + 1, customer, age, p > 0.5, p)
            )
    known = pd.DataFrame({"customer": ids, "left": 1 * (random.random(rows) < chance(ages)), "time": times})[::10]
    return known.assign(customer="c" + known.customer.astype(str), time=pd.to_datetime(known.time // 1 + 60, unit="s"))


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.outcomes", description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000, help="in the log, of a tenth as many customers")
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        log = folder / ".log"
        log.mkdir()
        train(folder)

        def take_in(title: str, days: list[pd.DataFrame]) -> None:
            file = []
            if days:
                file = [folder / "labels.csv"]
                pd.concat(days).to_csv(file[0], index=False)
            cost = timed("outcomes", "m", *file, "--prediction-log", log, "--models", folder)
            print_row(title, f"{cost.seconds:.1f} s", f"{cost.peak_gigabytes:.2f} GB")

        days = [serve_day(log, day, rows // DAYS, rows // 10) for day in range(DAYS)]
        print_head("Run", "Time", "Memory")
        take_in(f"The first: {rows:,} logged rows and {rows // 10:,} outcomes", days)
        take_in("Nothing new", [])
        days.append(serve_day(log, DAYS, rows // DAYS, rows // 10))
        take_in("One more day, a hundredth of that", days[-1:])
        days.append(serve_day(log, DAYS + 1, rows // DAYS, rows // 10))
        take_in("Another, in a file of all the outcomes so far", days)
        print_row("Disk: the log; the outcomes' folder", megabytes(log, "*.jsonl"), megabytes(log, "outcomes/**/*"))


def megabytes(folder: Path, pattern: str) -> str:
    return f"{sum(path.stat().st_size for path in folder.glob(pattern)) / 1e6:,.0f} MB"


if __name__ == "__main__":
    main()
