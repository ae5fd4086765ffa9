"""Real traffic: rows of UCI's Adult by name, and its default models from denserve, LightGBM and CatBoost."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.quality.models import command
from benchmarks.serving.networks import Array
from benchmarks.serving.stores import Model, reference_of

TARGET = "income"


def read_adult(tables: Path) -> pd.DataFrame:
    return pd.read_csv(tables / "adult_train.csv", skipinitialspace=True, na_values="?")


def add_adult(store: Path, tables: Path) -> dict[str, Model]:
    """Train all three, and return them by library. The peers' files go into a folder that denserve does not read."""
    import catboost
    import lightgbm

    command("train", tables / "adult_train.csv", "--target", TARGET, "--name", "adult", "--models", store)
    version = store / "adult" / "1"
    features = json.loads((version / "manifest.json").read_bytes())["features"]
    categories = {feature["name"]: feature["categories"] for feature in features if feature["kind"] == "category"}
    table = read_adult(tables)
    labels = table.pop(TARGET) == ">50K"
    records = np.array(json.loads(table.to_json(orient="records")), object)

    def rows(count: int, seed: int) -> Array:
        return records[np.random.default_rng(seed).integers(len(records), size=count)]

    def as_codes(rows: Array) -> Array:
        frame = pd.DataFrame(list(rows))
        for name, values in categories.items():
            frame[name] = frame[name].map({value: code for code, value in enumerate(values)})
        return frame.to_numpy(np.float64)

    def as_text(rows: Array) -> pd.DataFrame:
        return pd.DataFrame(list(rows)).fillna(dict.fromkeys(categories, ""))

    places = [table.columns.get_loc(name) for name in categories]
    light = lightgbm.LGBMClassifier(verbose=-1).fit(as_codes(records), labels, categorical_feature=places).booster_
    cat = catboost.CatBoostClassifier(cat_features=places, silent=True, allow_writing_files=False)
    cat.fit(as_text(records), labels)
    folder = store / ".peers"
    folder.mkdir()
    light.save_model(folder / "lightgbm.txt")
    cat.save_model(folder / "catboost.cbm")
    (folder / "features.json").write_text(json.dumps({name: categories.get(name) for name in table}))
    ours = reference_of(version)
    return {
        "denserve": Model("adult", rows, lambda rows: ours(as_codes(rows))),
        "lightgbm": Model("adult", rows, lambda rows: light.predict(as_codes(rows))),
        "catboost": Model("adult", rows, lambda rows: cat.predict_proba(as_text(rows))[:, 1]),
    }
