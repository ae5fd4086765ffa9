"""Made-up tables, each with one thing that real tables have. The target is `y`. The tests use them too."""

import numpy as np
import pandas as pd


def _skewed_codes(random: np.random.Generator, values: int, rows: int) -> np.ndarray:
    shares = 1 / np.arange(5, values + 5) ** 0.8
    return random.choice(values, rows, p=shares / shares.sum())


def _numbers(random: np.random.Generator, rows: int, columns: int) -> pd.DataFrame:
    return pd.DataFrame(random.normal(size=(rows, columns)).round(4)).add_prefix("x")


def codes(rows: int) -> pd.DataFrame:
    """Nothing but many-valued codes, some of which matter only in pairs."""
    random = np.random.default_rng(0)
    sizes = {"buyer": 3000, "shop": 150, "item": 800, "brand": 60, "town": 100, "channel": 25}
    table = {name: _skewed_codes(random, size, rows) for name, size in sizes.items()}
    log_odds = np.full(rows, -1.0)
    for names in (["buyer"], ["item"], ["shop"], ["shop", "brand"], ["town", "channel"]):
        effects = random.normal(0, 0.8, [sizes[name] for name in names])
        log_odds += effects[tuple(table[name] for name in names)]
    named = {name: np.char.add(name[0], values.astype(str)) for name, values in table.items()}
    return pd.DataFrame(named).assign(y=(log_odds + random.logistic(size=rows) > 0).astype(int))


def products(rows: int, values: int = 500) -> pd.DataFrame:
    """Each product has an effect of its own. Without knowing it, RMSE is 1.04, and with it 0.3."""
    random = np.random.default_rng(0)
    product = random.integers(values, size=rows)
    table = _numbers(random, rows, 2).assign(product=np.char.add("p", product.astype(str)))
    return table.assign(y=random.normal(size=values)[product] + table.x0 + random.normal(0, 0.3, rows))


def linear(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    table = _numbers(random, rows, 10)
    return table.assign(y=table.to_numpy() @ random.normal(size=10) + random.normal(size=rows))


def logistic(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    table = _numbers(random, rows, 10)
    return table.assign(y=(table.to_numpy() @ random.normal(0, 0.7, 10) + random.logistic(size=rows) > 0).astype(int))


def curved(rows: int, irrelevant: int = 0) -> pd.DataFrame:
    random = np.random.default_rng(0)
    table = _numbers(random, rows, 4)
    labels = table.x0 * table.x1 + np.sin(2 * table.x2) + np.abs(table.x3) + random.normal(0, 0.3, rows)
    return table.join(_numbers(random, rows, irrelevant).add_prefix("noise_")).assign(y=labels)


def counts(rows: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    table = _numbers(random, rows, 5)
    return table.assign(y=random.poisson(np.exp(1 + table.x0 - 0.7 * np.abs(table.x1))))


def claims(rows: int) -> pd.DataFrame:
    """Nine in ten are zero, and the rest are amounts with a long tail."""
    random = np.random.default_rng(0)
    table = _numbers(random, rows, 5)
    has_claim = random.random(rows) < 0.1 * np.exp(0.5 * table.x0 - 0.125)
    return table.assign(y=(has_claim * random.lognormal(7 + 0.3 * table.x1, 1)).round(2))


def uneven_noise(rows: int) -> pd.DataFrame:
    """The noise grows with `x2`, which has no other effect."""
    random = np.random.default_rng(0)
    table = _numbers(random, rows, 4)
    return table.assign(y=2 * table.x0 + np.sin(2 * table.x1) + random.normal(0, 0.5 * np.exp(0.6 * table.x2)))
