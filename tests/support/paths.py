"""Where the checkout is."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
