"""What a monitor waits for in a reply, and how messages show it."""

from base64 import b64encode

from checker.measurement import Measurement, TimedOut
from common.model.spec import Spec

_QUOTED_CHARACTERS = 200


class Expected:
    def __init__(self, text: str, binary: bytes) -> None:
        self.data = binary or text.encode()
        self._binary = bool(binary)

    def __str__(self) -> str:
        return _in_base64(self.data) if self._binary else f'"{self.data.decode()}"'

    def with_reply(self, error: TimedOut, spec: Spec, measurement: Measurement) -> TimedOut:
        """The error with the start of what came instead, if anything did."""
        if not (reply := measurement.opening):
            return error
        redactor, text = measurement.redactor(spec), reply.decode(errors="replace")
        # Redaction would not recognise a secret in base64.
        if self._binary and redactor(text, cut=True) == text:
            return TimedOut(f"{error}; the server sent {_in_base64(reply[:_QUOTED_CHARACTERS])}")
        return TimedOut(
            f'{error}; the server sent "{" ".join(redactor.clip(text, _QUOTED_CHARACTERS).split())}"'
        )


def _in_base64(data: bytes) -> str:
    return f"{b64encode(data).decode()} (base64)"
