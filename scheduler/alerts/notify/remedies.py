"""What to do about a channel that is failing."""

import re

_BY_ERROR = {
    r"answered 40[137]": "the service refuses its key or token, so put a new one in the channel's settings",
    r"answered (3\d\d|40[45]|410)|URL is not valid": "its URL is wrong or was withdrawn, so correct it",
    r"answered 429": "the service is limiting its rate, so wait, or move some monitors to another channel",
    r"answered 5\d\d": "the fault is the service's, so wait for it, or add another channel under `notify`",
    r"does not resolve": "correct the host in its URL, or mend the scheduler's DNS",
    r"certificate|TLS": "mend the service's certificate, or correct the channel's URL or `tls`",
    r"connection|no answer|unreachable|no route": "see that the service is up and the scheduler can reach it",
}


def channel_remedy(name: str, error: str) -> str:
    """`error` is the text of a DeliveryError, which is all that is saved of it."""
    steps = (step for pattern, step in _BY_ERROR.items() if re.search(pattern, error))
    step = next(steps, "mend the service or the channel's settings")
    return f"{step}; then try `farcheck notify test {name}`"
