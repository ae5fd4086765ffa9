"""Adds the example models that are still in models/ to the wheel and the sdist.

models/ is also the user's store. An example may have been deleted or pruned there, and its name may since have gone
to a model of the user's, which must never be packaged.
"""

import json
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

EXAMPLES = ("coffee", "digits")
VERSION_FILES = ("manifest.json", "model.keras", "model.onnx", "report.html")


def is_example(version: Path) -> bool:
    """Return whether the folder holds a version that can be served, and that `make examples` trained."""
    try:
        manifest = json.loads((version / "manifest.json").read_bytes())
    except OSError, ValueError:
        return False
    return isinstance(manifest, dict) and manifest.get("example") is True and (version / "model.onnx").is_file()


def example_files(root: Path) -> dict[str, str]:
    """Map each example file's path in the source tree to its path in the wheel."""
    files = {}
    for name in EXAMPLES:
        version = root / "models" / name / "1"
        if not is_example(version):
            continue
        for file in VERSION_FILES:
            if (version / file).is_file():
                files[f"models/{name}/1/{file}"] = f"denserve_examples/{name}/1/{file}"
        # The record in models/ is the user's: it may name later versions.
        files[f"examples/deployments/{name}.json"] = f"denserve_examples/{name}/deployment.json"
    return files


class ExamplesHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for source, packaged in example_files(Path(self.root)).items():
            if self.target_name == "sdist":
                build_data["force_include"][source] = source
            else:
                build_data["force_include"][source] = packaged
