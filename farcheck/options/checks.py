"""The commands that check from this machine, or ask the fleet to."""

from click import INT, STRING, Choice

from farcheck.options import DURATION, File, MaxActive, Output, Probing, Remote
from farcheck.parameters import argument, command, flag, option, repeatable


@command("check", "check:check")
class CheckOptions(Probing, Remote):
    """Check one target now, and show where the time went.

    TARGET is an HTTP or WebSocket URL, host:port, tls://host:port, smtp+starttls://host,
    grpc://host:port/service (grpcs:// for TLS), dns://name or icmp://host.
    """

    target = argument(STRING, required=False, default="")
    regions = repeatable("--region -r", "Ask the fleet. Repeatable, or `all`.")
    at = option("--at", STRING, "Book it for later: 2031-05-04T09:00Z, or +2h.", "TIME")
    list_booked = flag("--list", "List the booked checks.")
    cancel = option("--cancel", STRING, "Cancel a booked check.", "ID")
    show = option("--show", STRING, "Show the result of an earlier or booked check.", "ID")
    method = option("--method -X", STRING, "The HTTP method.").default("")
    headers = repeatable("--header -H", "Repeatable.", "'NAME: VALUE'")
    body = option("--body -d", STRING, "The request's body.").default("")
    status = option("--status", INT, "The status to expect, instead of any 2xx.")
    timeout = option("--timeout", DURATION, "[default: 45s]")
    no_redirects = flag("--no-redirects", "Do not follow redirects.")
    insecure = flag("--insecure -k", "Do not verify the certificate.")
    proxy = option("--proxy", STRING, "Connect through this HTTP or SOCKS5 proxy.", "URL").default("")
    ip_version = option("--ip-version", Choice([4, 6]), "Use only IPv4 or only IPv6.")


@command("run", "run:run")
class RunOptions(File, Output, MaxActive, Probing):
    """Check every monitor once from this machine, as in CI."""

    monitors = repeatable("--monitor -m", "Check this one, even if it is not active. Repeatable.", "ID")
    tags = repeatable("--tag -t", "Check those with this tag. Repeatable.", "TAG")
