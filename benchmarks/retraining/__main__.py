"""Measures whether reported scores hold on what comes next, and whether the gate gives the right verdicts."""

import sys
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from benchmarks.markdown import print_head, print_row
from benchmarks.retraining import worlds
from benchmarks.retraining.nights import Deployment, Night, new_deployment
from denserve_training.network.process_setup import configure_tensorflow_process

_FRESH_ROWS = 30_000
_FRESH_SEED = 10_000
_NIGHTS = 30
_STEADY = {
    "small": (worlds.small, "auc", "log_loss"),
    "rare": (worlds.rare, "auc", "log_loss"),
    "snapshots": (worlds.snapshots, "auc", "log_loss"),
    "churn": (worlds.churn, "auc", "log_loss"),
    "prices": (worlds.prices, "r2", "rmse"),
    "claims": (worlds.claims, "mae", "rmse"),
    "daily": (worlds.daily, "r2", "rmse"),
}


def _note_refusal(name: str, night: Night) -> bool:
    if night.state == "refused":
        print(f"{name}: {night.reason}", file=sys.stderr)
    return night.state == "refused"


def steady(arguments: Namespace) -> None:
    """Retrain each night on a new draw from one world, and score each version on many fresh rows."""
    print_head("World", "Refused", "Score", "Reported, mean", "On fresh rows, mean", "The interval holds it")
    for name in arguments.worlds:
        world, *scores = _STEADY[name]
        refused = 0
        results = []
        with new_deployment() as deployment:
            deployment.run(world(0))
            for seed in range(1, arguments.seeds + 1):
                night = deployment.run(world(seed))
                refused += _note_refusal(name, night)
                fresh = world(_FRESH_SEED + seed, _FRESH_ROWS)
                if "day" in fresh:
                    fresh["day"] += world(seed).day.max() - fresh.day.min() + pd.Timedelta(days=1)
                results.append((night.model.scores, night.model.evaluate(fresh)))
        for score in scores:
            reported = sum(own[score] for own, _ in results) / len(results)
            found = sum(fresh[score] for _, fresh in results) / len(results)
            held = sum(own.intervals[score][0] <= fresh[score] <= own.intervals[score][1] for own, fresh in results)
            count = len(results)
            print_row(name, f"{refused} of {count}", score, f"{reported:.3f}", f"{found:.3f}", f"{held} of {count}")


def traps(arguments: Namespace) -> None:
    """Train with no option on tables that a random split flatters, and then on that split where it can be asked for."""
    print_head("Table", "Score", "Reported", "Its interval", "On what came next", "With --no-time")
    walk = worlds.random_walk(1, 2300)
    sums = pd.DataFrame({"a": worlds.prices(1).usage, "b": worlds.prices(1).rating}).eval("y = a + b")
    wild = sums[:1500].copy()
    wild.loc[700, "y"] = 999_999
    cases = [
        ("Customers in 4 snapshots", worlds.snapshots(1, 12_000), worlds.snapshots(2, _FRESH_ROWS), "y", "auc"),
        ("400 x 6, with a coin toss", worlds.coin_snapshots(1), worlds.coin_snapshots(2, _FRESH_ROWS), "y", "auc"),
        ("A random walk", walk[:2000], walk[2000:], "y", "r2"),
        ("a + b, with one label of 999999", wild, sums[1500:], "y", "r2"),
    ]
    if arguments.bike is not None:
        bike = _read_bike(arguments.bike)
        is_past = bike.dteday < "2012-10-01"
        cases.append(("Hourly bike rentals, to September 2012", bike[is_past], bike[~is_past], "cnt", "rmse"))
    for name, table, following, target, score in cases:
        with new_deployment() as deployment:
            model = deployment.run(table, target).model
            at_random = ""
            if model.outcome.model.manifest.training.holdout.time is not None:
                with new_deployment() as other:
                    at_random = f"{other.run(table, target, no_time=True).model.scores[score]:.3f}"
            interval = "{:.3f} to {:.3f}".format(*model.scores.intervals[score])
            print_row(
                name,
                score,
                f"{model.scores[score]:.3f}",
                interval,
                f"{model.evaluate(following)[score]:.3f}",
                at_random,
            )


def nights(arguments: Namespace) -> None:
    """Add a day's rows each night."""
    print_head("Table", "Refused")
    tables = [("daily", worlds.daily(1, 3600), "day", "y")]
    if arguments.bike is not None:
        bike = _read_bike(arguments.bike)
        tables.append(("Hourly bike rentals, through June 2012", bike[bike.dteday < "2012-07-01"], "dteday", "cnt"))
    for name, table, clock, target in tables:
        with new_deployment() as deployment:
            days = sorted(table[clock].unique())[-_NIGHTS - 1 :]
            runs = [deployment.run(table[table[clock] <= day], target) for day in days]
        print_row(name, f"{sum(_note_refusal(name, night) for night in runs[1:])} of {_NIGHTS}")


def _scenarios(live: Deployment, draw: Callable[[int], pd.DataFrame], seed: int) -> Iterator[tuple[str, bool]]:
    """Yield each scenario, and whether its verdict is right and names its cause."""

    def is_right(night: Night, state: str, cause: str = "") -> bool:
        if night.state != state or cause not in night.reason:
            print(f"seed {seed}: expected {state} {cause}, got {night.state}: {night.reason}", file=sys.stderr)
            return False
        return True

    def is_refused(night: Night, cause: str = "") -> bool:
        return is_right(night, "refused", cause)

    tonight = draw(seed + 1)
    test = draw(seed + 2)
    changed = worlds.changed_churn(seed + 1, len(tonight))
    with live.copied() as store:
        leak = store.run(worlds.with_leak(tonight))
        yield "A leak is refused", is_refused(leak, '"charges" has started to give the label away')
        store.force(leak)
        yield "Clean data goes live, even after that was forced", is_right(store.run(tonight), "live")
    with live.copied() as store:
        yield "A changed relation is refused", is_refused(store.run(changed), "world changed")
        yield "With --shadow it is tried", is_right(store.run(changed, shadow=True), "shadow")
        yield "With an old --test it is refused", is_refused(store.run(changed, test=test))
        borne_out = store.run(changed, test=worlds.changed_churn(seed + 2, len(test)))
        yield "With a --test that bears it out, it is live", is_right(borne_out, "live")
    for cause, spoil in (("shuffled", worlds.with_shuffled_labels), ("inverted", worlds.with_inverted_labels)):
        with live.copied() as store:
            yield f"Labels that are {cause} are refused", is_refused(store.run(spoil(tonight)), cause)
            yield f"And with --test {cause} too", is_refused(store.run(spoil(tonight), test=spoil(test)), cause)
    with live.copied() as store:
        late = worlds.with_late_labels(tonight)
        yield "Half the positives are refused", is_refused(store.run(late), "share of positives")
        yield (
            "With a --test that bears that out, live",
            is_right(store.run(late, test=worlds.with_late_labels(test)), "live"),
        )
    with live.copied() as store:
        yield "--threshold 0.999 is refused", is_refused(store.run(tonight, threshold=0.999), "ends the recall")
        yield "--threshold top=1% is live", is_right(store.run(tonight, threshold="top=1%"), "live")


def verdicts(arguments: Namespace) -> None:
    """Spoil tonight's table in each way, after a sound first version."""
    right: dict[str, Counter[str]] = {}
    for name, draw in (("churn", worlds.churn), ("small", worlds.small)):
        right[name] = Counter()
        for seed in range(100, 100 + 10 * arguments.verdict_seeds, 10):
            with new_deployment() as live:
                live.run(draw(seed))
                for scenario, is_right in _scenarios(live, draw, seed):
                    right[name][scenario] += is_right
    print_head(f"Right, of {arguments.verdict_seeds} seeds", "2,000 rows", "300 rows")
    for scenario in right["churn"]:
        print_row(scenario, right["churn"][scenario], right["small"][scenario])


def _read_bike(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, parse_dates=["dteday"], date_format="%m/%d/%Y")


def main() -> None:
    sections = {section.__name__: section for section in (traps, steady, nights, verdicts)}
    parser = ArgumentParser(prog="python -m benchmarks.retraining", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(sections), default=list(sections))
    parser.add_argument("--worlds", nargs="+", choices=list(_STEADY), default=list(_STEADY))
    parser.add_argument("--seeds", type=int, default=20, help="for each steady world (default 20)")
    parser.add_argument("--verdict-seeds", type=int, default=5, help="for each verdict (default 5)")
    parser.add_argument("--bike", type=Path, metavar="FILE", help="UCI's Bike Sharing table, by hour")
    arguments = parser.parse_args()
    configure_tensorflow_process()
    for name in arguments.only:
        sections[name](arguments)


if __name__ == "__main__":
    main()
