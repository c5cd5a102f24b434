import json

import pytest

from checker.evaluate.judge import judge
from checker.measurement import Certificate, Measurement
from common.clock import DAY, HOUR
from common.model.results import warnings_of
from common.model.spec import Assertion, DnsRequest, HttpRequest, Spec
from tests.support.targets import response

NOW = 1_800_000_000_000
DOCUMENT = {"items": [{"up": True}, {"up": False}, {"up": True}], "name": "né", "none": [], "count": 3}


def judged(*rules, status=200, certificate=None, latency_us=1000, **settings):
    spec = Spec("m", HttpRequest("https://a.test/"), assertions=rules, **settings)
    found = Measurement(status_code=status, certificate=certificate, latency_us=latency_us)
    found.headers, found.body = [("set-cookie", "id=s3cret")], json.dumps(DOCUMENT).encode()
    return judge(spec, found, lambda: NOW)


def certificate(life, left):
    return Certificate(NOW + left, "CN=a.test", "CN=CA", starts=NOW + left - life)


@pytest.mark.parametrize(
    ("life", "left", "setting", "warns"),
    [
        (90 * DAY, 10 * DAY, None, True),
        (90 * DAY, 14 * DAY + HOUR, None, False),
        (45 * DAY, 8 * DAY, None, False),
        (45 * DAY, 7 * DAY, None, True),
        (6 * DAY, 2 * DAY, None, False),
        (6 * DAY, 23 * HOUR, None, True),
        (90 * DAY, 29 * DAY, 30 * DAY, True),
        (90 * DAY, HOUR, 0, False),
        (90 * DAY, -DAY, 0, False),
    ],
)
def test_a_certificate_near_its_end_warns_and_passes(life, left, setting, warns):
    result = judged(certificate=certificate(life, left), certificate_warning=setting)
    assert (result.status, result.message.startswith("warning: the certificate expires")) == (
        "success",
        warns,
    )


def test_a_slow_check_keeps_its_warning_and_a_failed_one_gives_only_its_failure():
    ending = certificate(90 * DAY, 10 * DAY)
    slow = judged(certificate=ending, latency_us=9000, degraded_after=5)
    assert slow.status == "degraded"
    assert slow.message.endswith("degradedAfter; warning: the certificate expires on 2027-01-25 at 08:00 UTC")
    assert judged(certificate=ending, status=500).message == "expected a 2xx status, got 500"


def test_an_assertion_that_warns_of_the_certificate_replaces_the_default():
    rule = Assertion("certificateDays", "gte", "5", severity="warning")
    assert judged(rule, certificate=certificate(90 * DAY, 10 * DAY)).message == ""


def test_a_warning_on_the_status_excuses_no_bad_status():
    rule = Assertion("statusCode", "eq", "200", severity="warning")
    assert judged(rule, status=204).status == "success"
    assert judged(rule, status=500).status == "error"


def test_a_warning_keeps_its_number_whatever_was_found(check, serve):
    rule = ("statusCode", "eq", "200", "", "warning")
    first, second = (check(serve(response(status)).url(), rule) for status in (201, 202))
    assert (first.error, first.message) == (0, "warning: expected the status to be 200, got 201")
    assert len(warnings_of(first)) == 1 and warnings_of(first) == warnings_of(second)
    assert warnings_of(check(serve().url(), rule)) == ()


@pytest.mark.parametrize(
    ("path", "compare", "target", "problem"),
    [
        ("$.items", "length_eq", "3", ""),
        ("$.items", "length_lte", "2", "expected $.items to have a length of at most 2, got 3"),
        ("$.none", "length_gte", "1", "got 0"),
        ("$.name", "length_eq", "2", ""),
        ("$", "length_eq", "4", ""),
        ("$.items[?@.up == true]", "length_eq", "2", ""),
        ("$.none[*]", "length_eq", "0", ""),
        ("$.count", "length_gte", "0", "but it is not a string, an array or an object"),
        ("$.absent", "length_lte", "5", "but that path is missing from the body"),
    ],
)
def test_lengths(path, compare, target, problem):
    result = judged(Assertion("jsonBody", compare, target, path))
    assert result.status == ("error" if problem else "success") and result.message.endswith(problem)


def test_the_length_of_a_header_and_the_number_of_records():
    assert judged(Assertion("header", "length_lte", "3", "Set-Cookie")).message.endswith("got 9")
    spec = Spec("m", DnsRequest("a.test"), assertions=(Assertion("dnsRecord", "length_gte", "2", "NS"),))
    assert judge(spec, Measurement(records={"NS": ["one.test"]})).message.endswith("at least 2, got 1")


@pytest.mark.parametrize("rule", [("statusCode", "length_eq", "3"), ("textBody", "length_gte", "-1")])
def test_a_length_that_cannot_be_is_refused(rule):
    with pytest.raises(ValueError, match=r"no length|whole number"):
        Assertion(*rule)
