"""A made-up world of customers whose reasons for leaving can change, and prediction logs that are written by hand."""

import json
from datetime import UTC, datetime

import numpy as np
import pandas as pd

DAY = 86_400
START = datetime(2030, 1, 7, tzinfo=UTC).timestamp()  # A Monday.
FEATURES = ["age", "spend", "calls", "plan"]


def chance(frame, changed=False):
    age = (frame.age - 45) / 12
    spend = (frame.spend - 60) / 20
    odds = 1.5 * age - 1.2 * spend + 0.9 * (frame.plan == "basic") - 0.8
    if changed:
        odds = 0.9 * (frame.calls - 3) + 0.6 * spend - 0.9 * (frame.plan == "plus") - 0.6
    return 1 / (1 + np.exp(-odds))


def customers(count, first_id, changed=False):
    random = np.random.default_rng(first_id)
    frame = pd.DataFrame(
        {
            "customer": first_id + np.arange(count),
            "age": random.normal(45, 12, count).round(1),
            "spend": random.normal(60, 20, count).round(2),
            "calls": random.poisson(3, count),
            "plan": random.choice(["basic", "plus", "pro"], count),
        }
    )
    frame["churn"] = np.where(random.random(count) < chance(frame, changed), "yes", "no")
    return frame


def rows_of(frame):
    return frame.drop(columns="churn").to_dict("records")


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def line(time, customer=None, probability=0.5, **fields):
    """Make a line as format 1 has it, with no row number."""
    made = {"time": iso(time), "request_id": None, "model": "churn", "version": 1}
    if customer is not None:
        made["id"] = {"customer": customer}
    made["features"] = {"age": 40, "spend": 50, "calls": 2, "plan": "pro"}
    return made | {"prediction": "yes" if probability >= 0.5 else "no", "probability": probability} | fields


def lines_for(frame, model, first_time, seconds=DAY):
    """Make the lines that a model would have logged for these customers, spread over so many seconds."""
    times = first_time + np.linspace(0, seconds, len(frame), endpoint=False)
    probabilities = model.predict(frame)["probability"].tolist()
    return [
        line(time, row.pop("customer"), probability, features=row, version=model.version)
        for time, row, probability in zip(times, rows_of(frame), probabilities, strict=True)
    ]


def append_log(folder, lines, number=1, pid=1):
    folder.mkdir(exist_ok=True)
    path = folder / f"predictions-{number:019d}-{pid}.jsonl"
    with path.open("a") as file:
        file.writelines(json.dumps(each) + "\n" for each in lines)
    return path
