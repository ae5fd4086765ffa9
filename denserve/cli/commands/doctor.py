import os
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING

from pydantic import TypeAdapter, ValidationError

from denserve.cli.options import add_store_options
from denserve.cli.output import report
from denserve.stores import store_to_read
from denserve_serving.errors import InputError, first_problem

if TYPE_CHECKING:
    from denserve_serving.inference.doctor import Finding


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--device",
        choices=["auto", "cuda", "cpu"],
        default=os.environ.get("DENSERVE_DEVICE") or "auto",
        help="as for serve",
    )
    add_store_options(parser)


def run(arguments: Namespace) -> int:
    from denserve_serving.inference.doctor import examine
    from denserve_serving.runtime.device import Requested, choose_device

    try:  # argparse does not check a default, which here comes from the environment.
        requested: Requested = TypeAdapter(Requested).validate_python(arguments.device)
    except ValidationError as error:
        raise InputError(f"bad setting: device: {first_problem(error)}") from None
    device = choose_device(requested)
    findings = examine(store_to_read(arguments.models), device)
    ok = all(finding.ok for finding in findings)
    value = {"device": device.name, "reason": device.reason, "ok": ok, "models": [asdict(f) for f in findings]}
    shared = device.name == "cuda" and not device.required
    lines = [f"Device: {device.name} ({device.reason})", *(_describe(finding, shared) for finding in findings)]
    report(arguments, value, lines)
    return 0 if ok else 1


def _describe(finding: Finding, explain: bool) -> str:
    if finding.error:
        return f"  {finding.model}: FAILED: {finding.error}"
    text = f"  {finding.model} version {finding.version}: answers on {finding.device}"
    if explain:
        text += f" ({finding.device_reason})"
    if finding.difference is not None:
        text += f". CUDA's answers are {finding.difference:.1e} from the CPU's"
    if not finding.ok:
        text += ": FAILED"
    return text
