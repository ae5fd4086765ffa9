"""The output of the commands that move traffic."""

import json
import os
import shlex
from argparse import Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from denserve.cli.main import REFUSED
from denserve.cli.new_name import new_name_command
from denserve.cli.output import report
from denserve_serving.store.deployment import Deployment

if TYPE_CHECKING:
    from denserve_serving.inference.model import Model
    from denserve_training.release.publishing import Published
    from denserve_training.release.verdict import Check

ROLLOUT_HEADING = "going live"
_MAX_NAMED_FEATURES = 20
_STATES = {
    "live": "is live",
    "canary": "is the canary",
    "shadow": "is the shadow",
    "held": "is in the store, and takes no traffic",
    "refused": "was refused, and is kept for inspection",
    "ended": "was rolled back, and stays so",
    "rolled back": "was rolled back, and stays so",
}


def report_rollout(
    arguments: Namespace, model: Model, published: Published, value: dict[str, Any], lines: list[str]
) -> int:
    """Print the gate's verdict after the command's own `value` or `lines`, and return the exit status."""
    from denserve.rollouts import TAKING_TRAFFIC

    verdict = published.verdict
    lines = list(lines)
    if arguments.confirm and published.state in TAKING_TRAFFIC:
        lines.append(f"Confirmed by {arguments.confirm}.")
    for check in verdict.checks:
        if check.name != "first":
            lines.append(describe_check(check))
    if published.state == "held" and verdict.holds:
        lines.append(f"Gate: held back: {verdict.holds}.")
    lines.append(f"{model.name} version {published.version} {_STATES[published.state]}.")
    if value.get("report"):
        lines.append(f"Its report is at {value['report']}")
    lines += _next_steps(arguments, model, published)
    head = {
        "model": model.name,
        "version": published.version,
        "state": published.state,
        "live": published.live,
        "changed": published.changed,
        "task": model.manifest.task,
        "features": model.encoder.names,
        "classes": model.manifest.classes,
        "threshold": model.manifest.threshold,
    }
    gate = {"passed": verdict.passed, "reason": verdict.reason, "checks": [asdict(check) for check in verdict.checks]}
    report(arguments, head | value | {"gate": gate, "curl": _curl(model)}, lines)
    if published.state == "refused":
        return REFUSED
    return 0


def describe_check(check: Check) -> str:
    return f"Gate: {'passed' if check.passed else 'REFUSED'}: {check.reason}."


def report_deployment(arguments: Namespace, deployment: Deployment) -> None:
    text = f"{arguments.name} version {deployment.live} is live"
    if deployment.canary:
        text += f", and version {deployment.canary.version} takes {deployment.canary.percent:g}% of its requests"
    elif deployment.shadow is not None:
        text += f", and version {deployment.shadow} shadows it"
    value = {"model": arguments.name} | deployment.model_dump(include={"live", "canary", "shadow"})
    report(arguments, value, [text + "."])


def _next_steps(arguments: Namespace, model: Model, published: Published) -> list[str]:
    if published.state == "live":
        return ["With `denserve serve` running:", _curl(model)]
    words = ["denserve", "promote", model.name, str(published.version)]
    if arguments.models:
        words += ["--models", arguments.models]
    promote = shlex.join(words)
    if published.state != "refused":
        return ["To make it live:", f"  {promote}"]
    if arguments.command == "threshold" or getattr(arguments, "prediction_log", None):
        return ["To make it live anyway:", f"  {promote} --force"]
    again = new_name_command(arguments, published.version, model.manifest.training, published.live is not None)
    return ["To make it live anyway:", f"  {promote} --force", "To serve it under a new name:", f"  {again}"]


def _curl(model: Model) -> str:
    row: Any = model.typical_row()
    if len(row) <= _MAX_NAMED_FEATURES:
        row = dict(zip(model.encoder.names, row, strict=True))
    body = json.dumps({"model": model.name, "instances": [row]})
    port = shlex.quote(os.environ.get("DENSERVE_PORT") or "8000")
    return f"curl -s http://127.0.0.1:{port}/predict -d {shlex.quote(body)}"
