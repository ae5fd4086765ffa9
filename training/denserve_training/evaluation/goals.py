"""How a threshold is asked for: as a number, or as a goal for held-out rows to meet."""

import re
from typing import Any

GOALS = "a number, f1, precision=P, recall=R, cost=MISS:FALSE_ALARM or top=N%"
_NUMBER = r"\d*\.?\d+(?:e-?\d+)?"
_SHARE = re.compile(rf"(?:(?P<goal>precision|recall|top)=)?(?P<number>{_NUMBER})(?P<percent>%?)")
_COST = re.compile(rf"cost=(?P<miss>{_NUMBER})(?::(?P<false_alarm>{_NUMBER}))?")


def read_goal(value: Any) -> float | str:
    """Return a threshold as a number, or a goal in one spelling. Raise ValueError for anything else."""
    text = str(value).lower().replace(" ", "")
    if text == "f1":
        return text
    if (cost := _COST.fullmatch(text)) is not None:
        if not 0 < miss_cost(text) < float("inf"):
            raise ValueError('expected two costs above 0, of a miss and of a false alarm, such as "cost=9:1"')
        return f"cost={cost['miss']}:{cost['false_alarm'] or 1}"
    found = _SHARE.fullmatch(text)
    if found is None or share_of(text) > 1:
        raise ValueError(
            'expected a number from 0 to 1, "f1", or a goal such as precision=0.9, recall=0.9, cost=9:1 or top=1%'
        )
    if found["goal"] == "top" and not 0 < share_of(text) < 1:
        raise ValueError('expected a share of the rows above 0 and below all of them, such as "top=1%"')
    if found["goal"]:
        return text
    return share_of(text)


def share_of(goal: str) -> float:
    """Return the level of a goal such as "recall=0.9" or "top=1%"."""
    level = goal.rpartition("=")[2]
    if level.endswith("%"):
        return float(level[:-1]) / 100
    return float(level)


def miss_cost(goal: str) -> float:
    """Return how many false alarms cost as much as one miss, for a goal such as "cost=9:1"."""
    miss, _, false_alarm = goal.removeprefix("cost=").partition(":")
    if not float(false_alarm or 1):
        return float("inf")
    return float(miss) / float(false_alarm or 1)
