"""Tables that training refuses for their size."""

import pandas as pd
import pytest
from support import run

WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "parquet": lambda frame, path: frame.to_parquet(path),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
}


def refusal(folder, frame, suffix):
    path = folder / f"table.{suffix}"
    WRITERS[suffix](frame, path)
    return run("train", path, "--target", "y", "--name", "m", "--models", folder / "store", status=None).err


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_very_long_cell(tmp_path, suffix):
    frame = pd.DataFrame({"x": range(50), "note": "short", "y": [0, 1] * 25})
    frame.loc[6, "note"] = "a" * 5_000_000
    assert 'row 7 has a cell of 5,000,000 bytes in "note"' in refusal(tmp_path, frame, suffix)


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_very_many_columns(tmp_path, suffix):
    frame = pd.DataFrame([[0] * 20_000, [1] * 20_000], columns=["y", *(f"x{index}" for index in range(19_999))])
    assert "has 20,000 columns, and training takes at most 10,000" in refusal(tmp_path, frame, suffix)
