"""What each column of a graph's input is to a network: the features, and then the calendar parts of each date."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from denserve_serving.inference import calendar
from denserve_serving.store.manifest import Feature


class InputColumn(NamedTuple):
    kind: Literal["number", "category", "unused"]
    codes: int = 0  # A category's codes run from 0 to one less than this. An unseen value is -1.


_CALENDAR = {
    "month": InputColumn("category", 13),
    "day": InputColumn("number"),
    "weekday": InputColumn("category", 7),
    "hour": InputColumn("number"),
}


def input_columns(features: list[Feature], absolute_time: bool, unused: Collection[int]) -> list[InputColumn]:
    columns = []
    for feature in features:
        if feature.categories is not None:
            columns.append(InputColumn("category", len(feature.categories)))
        elif feature.kind == "date" and not absolute_time:
            columns.append(InputColumn("unused"))
        else:
            columns.append(InputColumn("number"))
    columns += [_CALENDAR[part] for part in calendar.PARTS] * len(calendar.date_columns(features))
    return [InputColumn("unused") if index in unused else column for index, column in enumerate(columns)]
