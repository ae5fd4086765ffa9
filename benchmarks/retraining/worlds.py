"""Made-up tables, each drawn from a seed. The target is always `y`. The tests use them too."""

import numpy as np
import pandas as pd

_START = pd.Timestamp("2025-01-01")
_PLANS = np.array(["basic", "plus", "pro"])


def _labels(random: np.random.Generator, log_odds: np.ndarray) -> np.ndarray:
    return (log_odds + random.logistic(size=len(log_odds)) > 0).astype(int)


def _people(random: np.random.Generator, count: int) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "age": random.integers(18, 80, count),
            "charges": random.normal(70, 15, count).round(2),
            "plan": random.choice(_PLANS, count),
            "calls": random.poisson(2, count),
            "usage": random.normal(size=count).round(3),
            "rating": random.normal(size=count).round(3),
        }
    )


def _risk(people: pd.DataFrame) -> np.ndarray:
    risk = (people.charges - 70) / 20 - (people.age - 49) / 25 + 0.4 * (people.calls - 2) + (people.plan == "basic")
    return np.asarray(risk - 0.33)


def churn(seed: int, rows: int = 2000, offset: float = -1.2) -> pd.DataFrame:
    """Independent customers, about 28% of whom leave. The best AUC is about 0.79."""
    random = np.random.default_rng(seed)
    people = _people(random, rows)
    return people.assign(y=_labels(random, _risk(people) + offset))


def changed_churn(seed: int, rows: int = 2000) -> pd.DataFrame:
    """The same customers, who now leave for other reasons."""
    random = np.random.default_rng(seed)
    people = _people(random, rows)
    return people.assign(y=_labels(random, np.asarray(1.1 * people.usage - 0.7 * people.rating - 1.2)))


def small(seed: int, rows: int = 300) -> pd.DataFrame:
    return churn(seed, rows)


def rare(seed: int, rows: int = 3000) -> pd.DataFrame:
    """About 2% are positive."""
    return churn(seed, rows, offset=-4.6)


def prices(seed: int, rows: int = 2000) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    people = _people(random, rows)
    return people.assign(
        y=(100 + 20 * _risk(people) + 10 * np.tanh(people.usage) + random.normal(0, 10, rows)).round(2)
    )


def claims(seed: int, rows: int = 3000) -> pd.DataFrame:
    """Mostly zeros, and otherwise amounts with a heavy tail."""
    random = np.random.default_rng(seed)
    people = _people(random, rows)
    amounts = random.lognormal(7, 1.5, rows).round(2)
    return people.assign(y=amounts * _labels(random, _risk(people) - 2))


def snapshots(seed: int, rows: int = 2400, months: int = 4, signal: float = 1) -> pd.DataFrame:
    """Each customer in every month, with one label. With no `signal`, that is a coin toss."""
    random = np.random.default_rng(seed)
    people = _people(random, rows // months)
    people["y"] = _labels(random, signal * (_risk(people) - 1.2))
    people.insert(0, "customerID", [f"{seed}-{index:05}" for index in range(len(people))])
    table = people.loc[people.index.repeat(months)].reset_index(drop=True)
    table["calls"] += random.poisson(0.5, len(table))
    table["usage"] = random.normal(size=len(table)).round(3)
    return table


def coin_snapshots(seed: int, rows: int = 2400) -> pd.DataFrame:
    return snapshots(seed, rows, months=6, signal=0)


def daily(seed: int, rows: int = 3000, per_day: int = 20) -> pd.DataFrame:
    """A steady world in time order: each day has luck of its own, half of which carries over to the next."""
    random = np.random.default_rng(seed)
    days = np.arange(rows) // per_day
    luck = np.zeros(days[-1] + 1)
    for day in range(1, len(luck)):
        luck[day] = 0.5 * luck[day - 1] + random.normal(0, 7)
    table = prices(seed + 1_000_000, rows)
    table.insert(0, "day", _START + pd.to_timedelta(days, "D"))
    return table.assign(y=(table.y + luck[days]).round(2))


def random_walk(seed: int, rows: int = 2000) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    hours = _START + pd.to_timedelta(3 * np.arange(rows), "h")
    return pd.DataFrame({"at": hours, "noise": random.normal(size=rows), "y": random.normal(size=rows).cumsum()})


def with_leak(table: pd.DataFrame) -> pd.DataFrame:
    """Zero the charges of those who left."""
    return table.assign(charges=table.charges * (1 - table.y))


def with_shuffled_labels(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(y=np.random.default_rng(0).permutation(table.y))


def with_inverted_labels(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(y=1 - table.y)


def with_late_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Half of those who left are not known to have yet."""
    return table.assign(y=table.y * (np.arange(len(table)) % 2))
