"""A row, in the shape that openstatus's clients expect as a reply."""

import msgspec

from common.model.openstatus import RECORD_TYPES
from common.model.results import Json, Row


def reply_for(row: Row, *, ad_hoc: bool) -> Json:
    """The row's own fields, overlaid with openstatus's. Its clients take an absent `error` for success."""
    reply: Json = {name: value for name, value in msgspec.to_builtins(row).items() if value is not None}
    for name in ("timing", "headers", "records", "assertions"):
        if name in reply:
            reply[name] = msgspec.json.decode(reply[name])
    if row.job_type == "http":
        del reply["error"]
        reply = {"status": row.status_code or 0, "headers": {}, "timing": {}, "body": ""} | reply
        return reply | {"error": row.message} if row.error else reply
    reply |= {"uri": row.url, "errorMessage": row.message if row.error else ""}
    if row.job_type == "tcp" and ad_hoc and not row.error:
        # This route's client refuses a reply in which these have the row's types.
        del reply["error"], reply["monitorId"], reply["workspaceId"]
    if row.job_type == "dns":
        reply["records"] = {name: [] for name in RECORD_TYPES} | reply.get("records", {})
    return reply
