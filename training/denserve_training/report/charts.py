"""Draws charts as inline SVG. They hold numbers and fixed words only: the page shows whatever carries a name."""

import io
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from denserve_training.fitting.fit import LearningCurve
from denserve_training.report.findings import Calibration, Ranking, Residuals

_BLUE = "#1f62b0"
_ORANGE = "#c85a00"
_GREY = "#8a929c"
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "denserve",
    "font.family": "sans-serif",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-3, 5),
}
# Inside HTML, an SVG needs no namespaces, and its groups' ids would repeat from chart to chart.
_NEEDLESS = re.compile(r' xmlns(:\w+)?="[^"]*"|(?<=<g) id="[^"]*"|<metadata>.*?</metadata>', re.DOTALL)


def losses(curves: list[LearningCurve], loss: str) -> Markup:
    def draw(axes: Axes) -> None:
        for curve in curves:
            axes.plot(curve.epochs, curve.training, color=_BLUE, linewidth=1.2)
            axes.plot(curve.epochs, curve.validation, color=_ORANGE, linewidth=1.2)
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))

    return _chart(draw, "epoch", loss, width_inches=8)


def roc(ranking: Ranking) -> Markup:
    def draw(axes: Axes) -> None:
        _unit_square(axes, (0, 1))
        axes.plot(np.r_[0, ranking.false_positive_rate], np.r_[0, ranking.recall], color=_BLUE)

    return _chart(draw, "false positive rate", "recall")


def precision_recall(ranking: Ranking) -> Markup:
    def draw(axes: Axes) -> None:
        chance = ranking.precision[-1]
        _unit_square(axes, (chance, chance))
        axes.step(np.r_[0, ranking.recall], np.r_[ranking.precision[0], ranking.precision], color=_BLUE)

    return _chart(draw, "recall", "precision")


def calibration(bins: Calibration) -> Markup:
    def draw(axes: Axes) -> None:
        _unit_square(axes, (0, 1))
        axes.plot(bins.predicted, bins.observed, color=_BLUE, linewidth=0.8)
        axes.scatter(bins.predicted, bins.observed, 10 + 110 * bins.rows / bins.rows.max(), _BLUE, clip_on=False)

    return _chart(draw, "predicted probability", "observed share")


def residual_counts(residuals: Residuals) -> Markup:
    def draw(axes: Axes) -> None:
        axes.stairs(residuals.counts.sum(axis=0), residuals.residual_edges, fill=True, color=_BLUE)
        axes.axvline(0, color=_GREY, linestyle="--")

    return _chart(draw, "label - prediction", "rows")


def residuals_by_prediction(residuals: Residuals) -> Markup:
    def draw(axes: Axes) -> None:
        shades = np.ma.masked_equal(np.sqrt(residuals.counts.T), 0)
        edges = residuals.prediction_edges, residuals.residual_edges
        axes.pcolormesh(*edges, shades, cmap="Blues", vmin=-shades.max() / 4)
        axes.axhline(0, color=_GREY, linestyle="--")

    return _chart(draw, "prediction", "label - prediction")


def _unit_square(axes: Axes, reference: tuple[float, float]) -> None:
    axes.plot((0, 1), reference, color=_GREY, linestyle="--", linewidth=1)
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xticks=(0, 0.5, 1), yticks=(0, 0.5, 1))


def _chart(draw: Callable[[Axes], None], across: str, up: str, width_inches: float = 3.8) -> Markup:
    text = io.StringIO()
    # "default" sets the user's matplotlibrc aside. The margins are fixed, as a layout engine draws everything twice.
    with style.context(["default", _STYLE]):
        figure = Figure((width_inches, 3.2))
        axes = figure.add_axes((0.8 / width_inches, 0.16, 1 - 1 / width_inches, 0.77))
        axes.locator_params(nbins=4)
        axes.set(xlabel=across, ylabel=up)
        draw(axes)
        figure.savefig(text, format="svg")
    body = _NEEDLESS.sub("", text.getvalue().partition("<svg")[2])
    return Markup(f'<svg role="img" aria-label="{up} against {across}"{body}')
