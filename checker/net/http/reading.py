"""Carries an exchange over a stream."""

from checker.measurement import Failure, Measurement
from checker.net.http.exchange import NO_RESPONSE, Exchange, Fields
from checker.net.stream import SMALL_READ, Stream
from common.model.redaction import MAX_PIECES


def send_pending(stream: Stream, exchange: Exchange, *, awaited: bool) -> None:
    if data := exchange.outgoing:
        exchange.outgoing = b""
        stream.send(data, awaited=awaited)


async def read_head(stream: Stream, exchange: Exchange) -> tuple[int, Fields]:
    """Send the request, and read past any interim response such as 103 Early Hints."""
    stream.stopwatch.doing = "waiting for the response"
    send_pending(stream, exchange, awaited=True)
    while data := await stream.receive(SMALL_READ):
        if head := exchange.read_head(data):
            return head
        # An HTTP/2 acknowledgement is not awaited: the server works on the request meanwhile.
        send_pending(stream, exchange, awaited=False)
    raise Failure(NO_RESPONSE)


def readable(fields: Fields, measurement: Measurement) -> Fields:
    """The headers as valid Unicode. Notes the values of cookies, so that results can hide them."""
    headers = []
    for name, value in fields:
        if not (name.isascii() and value.isascii()):
            name, value = (x.encode(errors="surrogateescape").decode(errors="replace") for x in (name, value))
        if name == "set-cookie" and len(measurement.cookies) < MAX_PIECES:
            measurement.cookies += (value.partition(";")[0].split("=", 1)[-1].strip(' "'),)
        headers.append((name, value))
    return headers
