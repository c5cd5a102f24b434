"""The groups of options that commands share. Each module here declares the commands of one topic."""

from dataclasses import replace
from pathlib import Path

from click import STRING, Argument, Choice, IntRange

from common.clock import parse_duration
from common.errors import BadInput
from common.settings import ProbeSettings, QueueSettings, TinybirdSettings
from common.transports import REMOTE
from farcheck import values
from farcheck.parameters import (
    Options,
    Parameter,
    Parsed,
    SettingForEach,
    argument,
    flag,
    repeatable,
    setting,
)

DURATION = Parsed("duration", parse_duration)
URL = Parsed("url", values.url)
URLS = Parsed("urls", values.urls)
SECRET = Parsed("secret", values.secret)
NETWORKS = Parsed("networks", values.networks)
PATH = Parsed("path", Path)
TRANSPORT = Choice(REMOTE)
LOG_FORMAT = Choice(["text", "json"])
_LOG_LEVEL = Choice(["debug", "info", "warning", "error"], case_sensitive=False)


class File(Options):
    file = argument(PATH)


class OptionalFile(Options):
    file = Parameter[Path | None](kind=Argument, type=PATH, required=False)


class Output(Options):
    as_json = flag("--json", "Print one JSON object a line.")


class Server(Options):
    """Of the commands that keep running."""

    host = setting(STRING, "The address to listen on.").default("127.0.0.1")
    port = setting(IntRange(0, 65535), "The port to listen on.").default("8080")
    log_level = setting(_LOG_LEVEL, "The least that is logged.").default("info")
    log_format = setting(LOG_FORMAT, "Of logs.").default("json")


class Secret(Options):
    cron_secret = setting(SECRET, "Shared by the scheduler and its checkers.").default("")

    def require_secret(self) -> str:
        if not self.cron_secret:
            advice = "the same on the scheduler and every checker (try: openssl rand -hex 32)"
            raise BadInput(f"set CRON_SECRET, {advice}")
        return self.cron_secret


class Access(Options):
    dashboard_token = setting(SECRET, "An admin's token. Commands take a named one too.").default("")
    data_dir = setting(PATH, "Where the databases are. Default: your data folder.")

    def data_folder(self) -> Path:
        import platformdirs

        return (self.data_dir or platformdirs.user_data_path("farcheck")).expanduser()


class Remote(Secret, Access, Output):
    """Of the commands that ask a running scheduler."""

    scheduler_url = setting(URLS, "One or more, with commas. Default: the `farcheck up` on this machine.")


class Links(Options):
    public_url = setting(URL, "The dashboard's address, for links in alerts.")


class Window(Options):
    spread_window = setting(DURATION, "Over how long starts are spread.").default("60s")


class Storage(Access):
    database_url = setting(STRING, "PostgreSQL, as postgresql://... Default: SQLite in DATA_DIR.").default("")


class Scheduling(Server, Storage, Links, Window):
    retention_days = setting(IntRange(1, 3650), "How long whole rows are kept.")
    trusted_proxies = setting(NETWORKS, "Addresses or CIDRs whose X-Forwarded-For is believed.")


class Probing(Options):
    ssl_cert_file = setting(STRING, "The probes' trust store. Default: the system's.").default("")
    dns_servers = setting(STRING, "The probes' resolvers, as host:port,host:port. Default: the system's.")

    def probe_settings(self) -> ProbeSettings:
        """Private targets are allowed, since the command runs on the user's own machine."""
        return ProbeSettings(True, self.ssl_cert_file, values.listed(self.dns_servers or ""))


class MaxActive(Options):
    max_active_checks = setting(IntRange(1, 50_000), "How many may probe at once.").default("1000")


class Queues(Secret):
    gcp_project_id = setting(STRING, "The project of Pub/Sub and Cloud Tasks.").default("")
    gcp_credentials_json = setting(STRING, "A service account's key. Default: Google's own.").default("")
    pubsub_emulator_host = setting(STRING, "Use the emulator at this host:port.").default("")
    url = SettingForEach(
        {
            name: setting(STRING, f"The {kind.title} server.").default("")
            for name, kind in REMOTE.items()
            if kind.has_url
        }
    )

    def queue_settings(self) -> QueueSettings:
        return QueueSettings(
            gcp_project_id=self.gcp_project_id,
            gcp_credentials_json=self.gcp_credentials_json,
            pubsub_emulator_host=self.pubsub_emulator_host,
            urls=self.url,
            cron_secret=self.cron_secret,
        )


class Publishing(Queues):
    checker_transport = setting(STRING, "With optional overrides: cloudtasks,ams=pubsub.").default("pubsub")
    gcp_project_number = setting(STRING, "For Pub/Sub's dead-letter grants.").default("")
    cloudtasks_location = setting(STRING, "Such as europe-west1.").default("")
    cloudtasks_emulator_host = setting(STRING, "Use an emulator at this host:port.").default("")
    checker_url = setting(STRING, "Where Cloud Tasks pushes: URL, or URL,koyeb=URL,ams=URL.").default("")

    def queue_settings(self) -> QueueSettings:
        return replace(
            super().queue_settings(),
            gcp_project_number=self.gcp_project_number,
            cloudtasks_location=self.cloudtasks_location,
            cloudtasks_emulator_host=self.cloudtasks_emulator_host,
            checker_url=self.checker_url,
        )


class Tinybird(Options):
    tinybird_url = setting(URL, "Your workspace's API host.").default(TinybirdSettings.url)
    tinybird_datasource = setting(STRING, "Where rows go.").default(TinybirdSettings.datasource)


class RegionOptions(Remote):
    regions = repeatable("--region -r", "Only this region. Repeatable.")
