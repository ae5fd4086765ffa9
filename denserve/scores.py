"""Scores as Python callers and the command line see them."""

from denserve.text_table import figure, table
from denserve_serving.errors import plural
from denserve_serving.store.manifest import Scores as PlainScores
from denserve_serving.store.manifest import Training
from denserve_training.evaluation.tally import ScoreCard


class Scores(dict[str, float]):
    """A dict of plain numbers, which also has `intervals` (95%), `baseline`, `rows` and `positives`, and shows them."""

    def __init__(self, card: ScoreCard) -> None:
        super().__init__(card.scores)
        self.intervals: dict[str, tuple[float, float]] = dict(card.intervals)
        self.baseline: PlainScores = dict(card.baseline)
        self.rows: int = card.rows
        self.positives: int | None = card.positives

    @classmethod
    def held_out(cls, training: Training | None) -> Scores:
        if training is None:
            return cls(ScoreCard())
        rows = training.held_out_rows
        return cls(ScoreCard(training.scores, training.intervals, training.baseline, rows, training.held_out_positives))

    def __repr__(self) -> str:
        if not self:
            return "{}"
        return "\n".join(self.lines("Score"))

    def lines(self, title: str) -> list[str]:
        rows = [[title, "model", "95% interval", "baseline"]]
        for name, score in self.items():
            interval = " to ".join(map(figure, self.intervals.get(name, ())))
            rows.append([name, figure(score), interval, figure(self.baseline.get(name))])
        return [*table(rows), f"On {describe_rows(self.rows, self.positives)}."]


def describe_rows(rows: int, positives: int | None) -> str:
    if positives is None:
        return plural(rows, "row")
    return f"{plural(rows, 'row')}, {positives:,} of them positive"
