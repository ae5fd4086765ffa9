"""A version's loss on each of some rows, beside the baseline's."""

from typing import NamedTuple

from denserve_serving.runtime.session import Array
from denserve_serving.store.manifest import Estimate, Task
from denserve_training.evaluation.intervals import skill_of
from denserve_training.evaluation.scores import baseline_losses, loss_name, row_losses


class Losses(NamedTuple):
    """Each is multiplied by its row's weight, so their plain mean is the weighted one."""

    own: Array
    baseline: Array
    clusters: Array  # Rows of one cluster are not independent.

    @classmethod
    def of(
        cls, task: Task, values: Array, labels: Array, weights: Array, prior: list[float], clusters: Array
    ) -> Losses:
        shares = weights / weights.mean()
        return cls(shares * row_losses(task, values, labels), shares * baseline_losses(task, prior, labels), clusters)

    @property
    def skill(self) -> Estimate:
        return skill_of(self.own, self.baseline, self.clusters)

    def describe(self, task: Task) -> str:
        return f"{loss_name(task)} {self.own.mean():.4g} against {self.baseline.mean():.4g}"
