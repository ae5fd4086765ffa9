import sys
from pathlib import Path

# `python -m` puts the current folder first, where a user's own app.py or training/ would hide denserve's.
if Path(sys.path[0]) == Path.cwd() != Path(__file__).parents[1]:
    del sys.path[0]

from denserve.cli import main

if __name__ == "__main__":
    sys.exit(main())
