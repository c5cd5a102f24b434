"""The providers whose events are read by a query or a workflow, which needs the fields that Gatus sent."""

from scheduler.config.gatus.notes import Level, note
from scheduler.config.gatus.provider_settings import Provider, bearer, post
from scheduler.config.gatus.reading import Data

_EVENT_STATES = ("triggered", "resolved")


def _event(p: Provider, state: str, lacks: str) -> Data:
    """The fields of Gatus's event that a template can give. `state` names the one for `_EVENT_STATES`."""
    message = f"its events lack {lacks}, and `endpoint` lacks the group, so check what reads them"
    note(p.section, None, Level.CHANGED, message)
    return {
        state: "{{state}}",
        "endpoint": "{{name}}",
        "group": "{{tags}}",
        "message": "{{summary}}",
        "description": "{{description}}",
        "reason": "{{reason}}",
    }


def home_assistant(p: Provider) -> Data:
    """Automations listen for this event, and Apprise would send a notification instead."""
    data = {"status": "{{state}}", "endpoint": "{{name}}", "description": "{{description}}"}
    body = {"event_type": "gatus_alert", "event_data": data}
    return post(f"{p['url']}/api/events/gatus_alert", body, bearer(p["token"]), _EVENT_STATES)


def datadog(p: Provider) -> Data:
    """Datadog's event monitors select by source and tags, so those stay as Gatus sends them."""
    tags = ["source:gatus", "endpoint:{{name}}", "status:{{state}}", "group:{{tags}}", *p.many("tags")]
    body: Data = {"title": "{{summary}}", "text": "{{text}}", "alert_type": "{{state}}"}
    body |= {"source_type_name": "gatus", "tags": tags}
    url = f"https://api.{p.get('site', 'datadoghq.com')}/api/v1/events"
    return post(url, body, {"DD-API-KEY": p["api-key"]}, ("error", "success"))


def new_relic(p: Provider) -> Data:
    host = "eu01.nr-data.net" if p.known("region", "US") == "EU" else "newrelic.com"
    url = f"https://insights-collector.{host}/v1/accounts/{p['account-id']}/events"
    body = {"eventType": "GatusAlert", "service": "Gatus", "source": "gatus"}
    body |= _event(p, "alertStatus", "`severity` and `successRate`")
    return post(url, body, {"X-Insert-Key": p["insert-key"]}, _EVENT_STATES)


def splunk(p: Provider) -> Data:
    body = {
        "event": _event(p, "alert_type", "`status` and `conditions`"),
        "source": p.get("source", "gatus"),
        "sourcetype": p.get("sourcetype", "gatus:alert"),
        "index": p.get("index"),
    }
    headers = {"Authorization": f"Splunk {p['hec-token']}"}
    return post(f"{p['hec-url']}/services/collector/event", body, headers, _EVENT_STATES)


def zapier(p: Provider) -> Data:
    body = _event(p, "alert_type", "`status`, the thresholds and the conditions") | {"timestamp": "{{at}}"}
    return post(p["webhook-url"], body, states=_EVENT_STATES)


def n8n(p: Provider) -> Data:
    note(p.section, None, Level.CHANGED, "its events have `reason` in place of `condition_results`")
    body = {
        "title": p.get("title", "Gatus"),
        "endpoint_name": "{{name}}",
        "endpoint_group": "{{tags}}",
        "endpoint_url": "{{target}}",
        "alert_description": "{{description}}",
        "resolved": "{{state}}",
        "message": "{{summary}}",
        "reason": "{{reason}}",
    }
    channel = post(p["webhook-url"], body, states=("false", "true"))
    return channel | {"body": channel["body"].replace('"{{state}}"', "{{state}}")}  # a boolean
