"""The command that reports on history."""

from click import STRING, Choice

from farcheck.options import Remote
from farcheck.parameters import command, flag, option


@command("report", "report:report")
class ReportOptions(Remote):
    """Print availability, coverage, downtime, uptime and latency percentiles.

    The range is a calendar month, or else the last 24 hours unless --from or --to says otherwise.
    TIME is 2031-05-04, 2031-05-04T09:00+02:00, -7d or now. Without an offset it is in --timezone.
    """

    start = option("--from", STRING, "Included. The default is -24h.", "TIME")
    end = option("--to", STRING, "Excluded. The default is now.", "TIME")
    month = option("--month", STRING, "A calendar month, such as 2031-05, this or last.", "MONTH")
    timezone = option("--timezone", STRING, "Such as Europe/Berlin.", "ZONE").default("UTC")
    by = option("--by", Choice(["monitor", "tag"]), "What each line is about.").default("monitor")
    tag = option("--tag", STRING, "Only the monitors that have this tag.", "TAG")
    monitor = option("--monitor", STRING, "Only this monitor.", "ID")
    by_region = flag("--by-region", "A line for each monitor and region, with its checks.")
    no_checks = flag("--no-checks", "Leave out checks and latency, so that the row store is not asked.")
    as_csv = flag("--csv", "Print CSV.")
