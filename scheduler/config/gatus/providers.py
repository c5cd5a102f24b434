"""Each of Gatus's alerting providers as a channel."""

import re
from collections.abc import Callable
from urllib.parse import quote

from scheduler.config.gatus import events
from scheduler.config.gatus.notes import Level, note
from scheduler.config.gatus.provider_settings import Provider, apprise_accepts, bearer, post
from scheduler.config.gatus.reading import Data, Untranslatable, flag, pairs, text
from scheduler.config.schema.export import given
from scheduler.config.yaml.section import variables_in

_CUSTOM = {
    "ALERT_DESCRIPTION": "description",
    "ENDPOINT_NAME": "name",
    "ENDPOINT_GROUP": "tags",
    "ENDPOINT_URL": "target",
    "RESULT_ERRORS": "reason",
    "RESULT_CONDITIONS": "reason",
    "ALERT_TRIGGERED_OR_RESOLVED": "state",
}
_NTFY_PRIORITIES = {"1": "min", "2": "low", "3": "default", "4": "high", "5": "max"}


def _server(scheme: str, url: str) -> str | None:
    """The start of an Apprise URL for a server, or None if a variable hides whether that uses TLS."""
    match = re.fullmatch(r"http(s?)://([^?#]*?)/*", url)
    return f"{scheme}{match[1]}://{match[2]}" if match else None


def _email(p: Provider) -> Data:
    port, password = p["port"], p.get("password")
    username = p.get("username", p["from"])
    if variables_in(port):
        note(p.section, "port", Level.CHANGED, "if the variable is 465, write smtps:// in place of smtp://")
    return given(
        {
            "kind": "email",
            "url": f"{'smtps' if port == '465' else 'smtp'}://{p['host']}:{port}",
            "username": password and username,
            "password": password,
            "from": p["from"],
            "to": p.many("to"),
            "tls": p.insecure() and {"verify": False},
        }
    )


def _custom(p: Provider) -> Data:
    def template(written: str) -> str:
        return re.sub(rf"\[({'|'.join(_CUSTOM)})\]", lambda match: f"{{{{{_CUSTOM[match[1]]}}}}}", written)

    p.read |= {"headers", "placeholders", "body"}
    url, body = template(p["url"]).replace(" ", "%20"), template(text(p.section, "body"))
    placeholders = p.section.mapping("placeholders")
    words = pairs(placeholders, "ALERT_TRIGGERED_OR_RESOLVED") if placeholders else {}
    states = {"firing": words.get("TRIGGERED", "TRIGGERED"), "resolved": words.get("RESOLVED", "RESOLVED")}
    if "{{reason}}" in url + body:
        note(
            p.section,
            None,
            Level.DETAIL,
            "[RESULT_ERRORS] and [RESULT_CONDITIONS] both give the alert's reason",
        )
    if any(re.search(r'["\\<&]', word) for word in states.values()):
        note(p.section, "placeholders", Level.CHANGED, "these words are escaped, so they cannot be markup")
    channel = {
        "kind": "webhook",
        "url": url,
        "method": p.get("method", "GET").upper(),
        "headers": pairs(p.section, "headers"),
        "states": states if "{{state}}" in url + body else None,
    }
    return given(channel) | {"body": body}


def _ntfy(p: Provider) -> Data:
    url, token, priority = p.get("url", "https://ntfy.sh"), p.get("token"), p.get("priority")
    email, click = p.get("email"), p.get("click")
    private = {name: "no" for name in ("Firebase", "Cache") if flag(p.section, f"disable-{name.lower()}")}
    p.read |= {"disable-firebase", "disable-cache"}
    server = _server("ntfy", url)
    if not server or server.count("/") > 2 or private:
        headers = {"Priority": priority, "Email": email, "Click": click, **private, **bearer(token)}
        return post(url, {"topic": p["topic"], "title": "{{summary}}", "message": "{{text}}"}, headers)
    return p.apprise(
        f"{server}/{p.part('topic')}",
        mode="private",
        image="no",
        auth=token and "token",
        token=token,
        priority=_NTFY_PRIORITIES.get(priority, priority),
        email=email,
        click=click,
    )


def _gotify(p: Provider) -> Data:
    url, priority = p["server-url"], p.known("priority", "5")
    # Apprise has only these five of Gotify's priorities.
    if (server := _server("gotify", url)) and priority in ("0", "3", "5", "8", "10"):
        return p.apprise(f"{server}/{p.part('token')}", priority=priority)
    body = {
        "title": "{{summary}}",
        "message": "{{text}}",
        "priority": int(priority) if priority.isdecimal() else 5,
    }
    return post(f"{url.rstrip('/')}/message", body, {"X-Gotify-Key": p["token"]})


def _matrix(p: Provider) -> Data:
    url, room, token = (
        p.get("server-url", "https://matrix-client.matrix.org"),
        p["internal-room-id"],
        p["access-token"],
    )
    if (server := _server("matrix", url)) and server.count("/") == 2:
        return p.apprise(f"{server}/{p.encoded('room', room)}", token=token, discovery="no", e2ee="no")
    path = f"/_matrix/client/v3/rooms/{quote(room, safe='${}')}/send/m.room.message/{{{{id}}}}"
    return post(url.rstrip("/") + path, {"msgtype": "m.text", "body": "{{text}}"}, bearer(token)) | {
        "method": "PUT"
    }


def _mattermost(p: Provider) -> Data:
    base, _, token = p["webhook-url"].rpartition("/hooks/")
    if server := _server("mmost", base):
        url = f"{server}/{p.encoded('token', token)}"
        return p.apprise(url, channel=p.get("channel"), image="no", verify=p.insecure())
    return _chat(p)


def _rocketchat(p: Provider) -> Data:
    base, _, token = p["webhook-url"].rpartition("/hooks/")
    if (
        (server := _server("rocket", base))
        and server.count("/") == 2
        and re.fullmatch(r"[A-Za-z0-9]+/[A-Za-z0-9]+", token)
    ):
        return p.apprise(
            server.replace("://", f"://{quote(token, safe='')}@"), to=p.get("channel"), avatar="no"
        )
    return _chat(p)


def _chat(p: Provider, field: str = "text") -> Data:
    return post(p["webhook-url"], {field: "{{text}}", "channel": p.get("channel")})


def _native(p: Provider, otherwise: Callable[[Provider], Data]) -> Data:
    """Apprise takes some services' own URLs, but not on every host, so a variable may not fit."""
    url = p["webhook-url"]
    return p.apprise(url) if not variables_in(url) and apprise_accepts(url) else otherwise(p)


def _adaptive_card(p: Provider) -> Data:
    card = {
        "type": "AdaptiveCard",
        "version": "1.4",
        "body": [{"type": "TextBlock", "text": "{{text}}", "wrap": True}],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return post(p["webhook-url"], {"type": "message", "attachments": [attachment]})


def _telegram(p: Provider) -> Data:
    if api := p.get("api-url"):
        body = {"chat_id": p["id"], "message_thread_id": p.get("topic-id"), "text": "{{text}}"}
        return post(f"{api}/bot{p['token']}/sendMessage", body)
    return p.apprise(f"tgram://{p.part('token')}/{p.part('id')}", topic=p.get("topic-id"))


def _pushover(p: Provider) -> Data:
    device = f"/{p.parts('device')}" if p.get("device") else ""
    url = f"pover://{p.part('user-key')}@{p.part('application-token')}{device}"
    return p.apprise(url, priority=p.get("priority"), sound=p.get("sound"))


def _stays_open(p: Provider) -> None:
    note(
        p.section,
        None,
        Level.CHANGED,
        "Apprise opens an alert or an issue there, and a recovery does not close it",
    )


def _opsgenie(p: Provider) -> Data:
    _stays_open(p)
    priority = p.get("priority", "P1")
    return p.apprise(
        f"opsgenie://{p.part('api-key')}/",
        priority=priority.lower() if len(priority) == 2 else priority,
        tags=",".join(p.many("tags")),
    )


def _github(p: Provider) -> Data:
    if not (match := re.fullmatch(r"https://github\.com/([^/]+/[^/]+)/?", p["repository-url"])):
        raise Untranslatable("Apprise reaches only repositories on github.com")
    _stays_open(p)
    return p.apprise(f"github://{p.part('token')}@{match[1]}")


def _ilert(p: Provider) -> Data:
    _stays_open(p)
    return p.apprise(f"ilert://{p.part('integration-key')}")


def _gitlab(p: Provider) -> Data:
    note(p.section, None, Level.CHANGED, "a recovery is added to GitLab's alert, and does not close it")
    body = {"title": "{{summary}}", "description": "{{text}}", "fingerprint": "{{incidentId}}"}
    body |= {
        "severity": p.get("severity", "critical"),
        "service": p.get("service", "{{name}}"),
        "monitoring_tool": p.get("monitoring-tool", "gatus"),
        "gitlab_environment_name": p.get("environment-name"),
    }
    return post(p["webhook-url"], body, bearer(p["authorization-key"]))


def _signal(p: Provider) -> Data:
    url = p["api-url"].removesuffix("/v2/send")
    if (server := _server("signal", url)) and server.count("/") == 2:
        return p.apprise(f"{server}/{p.part('number')}/{p.parts('recipients')}")
    return post(
        f"{url}/v2/send", {"message": "{{text}}", "number": p["number"], "recipients": p.many("recipients")}
    )


def _zulip(p: Provider) -> Data:
    domain = ".*" if variables_in(p["domain"]) else re.escape(p["domain"])
    bot = re.fullmatch(rf"([\w-]+)-bot@{domain}", p["bot-email"])
    if not bot:
        raise Untranslatable("Apprise needs the bot's address as written, in the form NAME-bot@DOMAIN")
    return p.apprise(f"zulip://{bot[1]}@{p['domain']}/{p.part('bot-api-key')}/{p.part('channel-id')}")


def _ses(p: Provider) -> Data:
    url = f"ses://{p['from']}/{p.part('access-key-id')}/{p.part('secret-access-key')}"
    return p.apprise(f"{url}/{p.part('region')}/{p.parts('to')}")


PROVIDERS: dict[str, Callable[[Provider], Data]] = {
    "aws-ses": _ses,
    "custom": _custom,
    "datadog": events.datadog,
    "discord": lambda p: {"kind": "discord", "url": p["webhook-url"]},
    "email": _email,
    "github": _github,
    "gitlab": _gitlab,
    "googlechat": lambda p: _native(p, _chat),
    "gotify": _gotify,
    "homeassistant": events.home_assistant,
    "ifttt": lambda p: p.apprise(f"ifttt://{p.part('webhook-key')}/{p.part('event-name')}"),
    "ilert": _ilert,
    "line": lambda p: p.apprise(f"line://token/{p.parts('user-ids')}", token=p["channel-access-token"]),
    "matrix": _matrix,
    "mattermost": _mattermost,
    "messagebird": lambda p: p.apprise(
        f"msgbird://{p.part('access-key')}/{p.part('originator')}/{p.parts('recipients')}"
    ),
    "n8n": events.n8n,
    "newrelic": events.new_relic,
    "ntfy": _ntfy,
    "opsgenie": _opsgenie,
    "pagerduty": lambda p: {"kind": "pagerduty", "routingKey": p["integration-key"]},
    "plivo": lambda p: p.apprise(
        f"plivo://{p.part('auth-id')}@{p.part('auth-token')}/{p.part('from')}/{p.parts('to')}"
    ),
    "pushover": _pushover,
    "rocketchat": _rocketchat,
    "sendgrid": lambda p: p.apprise(f"sendgrid://{p.part('api-key')}:{p['from']}/{p.parts('to')}"),
    "signal": _signal,
    "slack": lambda p: {"kind": "slack", "url": p["webhook-url"]},
    "splunk": events.splunk,
    "teams": lambda p: _native(p, _chat),
    "teams-workflows": lambda p: _native(p, _adaptive_card),
    "telegram": _telegram,
    "twilio": lambda p: p.apprise(
        f"twilio://{p.part('sid')}:{p.part('token')}@{p.part('from')}/{p.parts('to')}"
    ),
    "vonage": lambda p: p.apprise(
        f"vonage://{p.part('api-key')}:{p.part('api-secret')}@{p.part('from')}/{p.parts('to')}"
    ),
    "webex": lambda p: _native(p, lambda p: _chat(p, "markdown")),
    "zapier": events.zapier,
    "zulip": _zulip,
    # These close an alert by its key, which a template can give and Apprise cannot.
    "incident-io": lambda p: post(
        p["url"],
        {
            "title": "{{summary}}",
            "description": "{{text}}",
            "status": "{{state}}",
            "deduplication_key": "{{incidentId}}",
        },
        bearer(p["auth-token"]),
    ),
    "signl4": lambda p: post(
        f"https://connect.signl4.com/webhook/{p['team-secret']}",
        {
            "Title": "{{summary}}",
            "Message": "{{text}}",
            "X-S4-Service": "{{name}}",
            "X-S4-Status": "{{state}}",
            "X-S4-ExternalID": "{{incidentId}}",
        },
        states=("new", "resolved"),
    ),
    "squadcast": lambda p: post(
        p["webhook-url"],
        {
            "message": "{{summary}}",
            "description": "{{text}}",
            "status": "{{state}}",
            "event_id": "{{incidentId}}",
            "tags": {"endpoint": "{{name}}", "group": "{{tags}}", "source": "gatus"},
        },
        states=("trigger", "resolve"),
    ),
}
