"""The command that reports on history."""

from click import STRING

from farcheck.options import Remote
from farcheck.parameters import (
    command,
    flag,
    option,
)


@command("report", "report:report")
class ReportOptions(Remote):
    """Print uptime and latency percentiles.

    TIME is 2031-05-04, 2031-05-04T09:00+02:00, -7d or now. Without an offset it is UTC.
    """

    start = option("--from", STRING, "Included.", "TIME").default("-24h")
    end = option("--to", STRING, "Excluded.", "TIME").default("now")
    by_region = flag("--by-region", "A line for each monitor and region.")
    as_csv = flag("--csv", "Print CSV.")
