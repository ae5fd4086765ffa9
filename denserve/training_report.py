"""What a command prints when it has trained a version."""

import json
import os
import shlex
from argparse import Namespace
from typing import TYPE_CHECKING

from denserve.output import figure, report, table

if TYPE_CHECKING:
    from app.store.manifest import Cell, Manifest
    from training.job import Outcome

_MOST_NAMED = 20


def report_outcome(arguments: Namespace, outcome: "Outcome") -> int:
    manifest, training = outcome.manifest, outcome.manifest.training
    scores, baseline = (training.scores, training.baseline) if training else ({}, {})
    curl = curl_line(outcome.name, manifest, outcome.example)
    value = {
        "model": outcome.name,
        "version": outcome.version,
        "task": manifest.task,
        "features": [feature.name for feature in manifest.features],
        "classes": manifest.classes,
        "threshold": manifest.threshold,
        "columns": dict(outcome.columns),
        "rows": training and training.rows,
        "held_out_rows": training and training.held_out_rows,
        "scores": scores,
        "baseline": baseline,
        "export_difference": outcome.export_difference,
        "warnings": outcome.notes,
        "curl": curl,
    }
    rows = [[name, figure(score), figure(baseline.get(name))] for name, score in scores.items()]
    lines = table([["Held out", "model", "baseline"], *rows]) if rows else []
    if manifest.threshold is not None:
        lines.append(f"Decisions are at a threshold of {manifest.threshold:g}.")
    lines += [f"Warning: {note}" for note in outcome.notes]
    lines += [f"{outcome.name} version {outcome.version} is live. With `denserve serve` running:", curl]
    report(arguments, value, lines)
    return 0


def curl_line(name: str, manifest: "Manifest", row: "list[Cell]") -> str:
    named = {feature.name: cell for feature, cell in zip(manifest.features, row, strict=True)}
    body = json.dumps({"model": name, "instances": [named if len(row) <= _MOST_NAMED else row]})
    port = shlex.quote(os.environ.get("DENSERVE_PORT") or "8000")
    return f"curl -s http://127.0.0.1:{port}/predict -d {shlex.quote(body)}"
