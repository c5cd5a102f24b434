import pytest

from common.clock import DAY, HOUR
from farcheck.waterfall import print_waterfall
from tests.support.stored_rows import row

NOON = 1_799_064_000_000  # 2027-01-04


@pytest.mark.parametrize(
    ("left", "expected"),
    [
        (10 * DAY + HOUR, "expires 2027-01-14 (10 days)"),
        (DAY + HOUR, "expires 2027-01-05 (1 day)"),
        (-HOUR, "expired 2027-01-04\n"),
    ],
)
def test_a_certificates_end(capsys, left, expected):
    print_waterfall(row(at=NOON, certificate_expires=NOON + left))
    assert expected in capsys.readouterr().out
