"""The budget's shares, of 1,024 MB."""

import pytest

from denserve_serving.budget import SMALL_BYTES, Budget
from denserve_serving.errors import UnavailableError

MB = 1 << 20


@pytest.mark.parametrize(
    ("others_mb", "log_mb", "size", "fits"),
    [
        (0, 500, 2000 * MB, True),  # A request that is alone.
        (700, 0, 60 * MB, True),
        (700, 0, 70 * MB, False),  # Large requests leave a quarter.
        (900, 0, 30 * MB, True),
        (500, 500, 30 * MB, False),
        (2000, 500, SMALL_BYTES, True),
    ],
)
def test_what_fits(others_mb, log_mb, size, fits):
    budget = Budget(1024 * MB)
    budget.request_bytes = others_mb * MB
    assert budget.take_for_log(log_mb * MB)
    if fits:
        budget.check(size)
    else:
        with pytest.raises(UnavailableError):
            budget.check(size)


def test_the_log_stops_at_half_and_goes_on_once_it_has_written():
    budget = Budget(1024 * MB)
    assert [budget.take_for_log(200 * MB) for _ in range(4)] == [True, True, True, False]
    budget.release_from_log(200 * MB)
    assert budget.take_for_log(200 * MB)
    assert budget.held_bytes == 600 * MB
