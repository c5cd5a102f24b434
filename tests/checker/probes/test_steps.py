import json
from urllib.parse import quote

import msgspec
import pytest

from checker.evaluate import worker_pool
from checker.evaluate.worker_process import Limits
from checker.measurement import Refused
from common.model.results import warnings_of
from common.model.spec.kinds.steps import StepsRequest
from common.model.step_results import steps_of
from tests.support.auth_servers import CLIENT_ID, CLIENT_SECRET, OAuthServer
from tests.support.targets import after, response

TOKEN = "tok/en+with&marks=1234567890"
AS_TOKEN = {"token": {"jsonBody": "$.token"}}
BEARER = (("Authorization", "Bearer {{token}}"),)


def step(url, capture=None, *assertions, name="", **request):
    keys = ("kind", "compare", "target", "key", "severity")
    rules = [dict(zip(keys, each, strict=False)) for each in assertions]
    return {"name": name, "request": {"url": url, **request}, "capture": capture, "assertions": rules}


def steps(*each):
    return msgspec.convert({"steps": each}, StepsRequest)


def whole(row):
    return msgspec.json.encode(row).decode()


@pytest.fixture
def shop(serve):
    def answer(request):
        if request.path == "/login":
            headers = [("Set-Cookie", "session=cookie-value; Path=/"), ("X-Token", TOKEN)]
            return response(200, json.dumps({"token": TOKEN, "id": 42, "none": None, "all": []}), headers)
        allowed = (request.headers["Authorization"], request.headers["Cookie"])
        echo = json.dumps({"items": [1], "you": allowed, "id": 42, "path": request.path})
        return response(200 if allowed == (f"Bearer {TOKEN}", "session=cookie-value") else 401, echo)

    return serve(answer)


@pytest.mark.parametrize(
    "source",
    [{"jsonBody": "$.token"}, {"jsonBody": "$..token"}, {"header": "x-TOKEN"}, {"textBody": 'en": "(.+?)"'}],
)
def test_steps_share_cookies_and_captured_values(check, shop, source):
    login = step(shop.url("/login"), {"token": source}, name="login", method="POST")
    cart = step(
        shop.url("/cart?t={{token}}"), None, ("jsonBody", "length_gte", "1", "$.items"), headers=BEARER
    )
    row = check(steps(login, cart))
    assert (row.request_status, row.message, row.job_type) == ("success", None, "steps")
    assert shop.requests[1].path == f"/cart?t={quote(TOKEN, safe='')}"
    first, second = steps_of(row)
    assert (first.name, first.method, first.status, first.status_code) == ("login", "POST", "success", 200)
    assert second.url == shop.url("/cart?t={{token}}")
    assert row.ttfb_us == first.ttfb_us + second.ttfb_us
    assert row.latency_us == first.latency_us + first.transfer_us + second.latency_us


@pytest.mark.parametrize("number", ["1.10", "1e3", "-0.0", "0.12345678901234567891", "1" + "0" * 30])
@pytest.mark.parametrize("path", ["$.items[1].price", "$.items[?@.weight > 2.5].price"])
def test_a_captured_number_keeps_its_text(check, serve, number, path):
    items = f'[{{"price": 1.1, "weight": 2.50}}, {{"price": {number}, "weight": 2.75}}, {{"price": 1.100}}]'
    site = serve(response(200, f'{{"items": {items}}}'))
    same = [("jsonBody", "eq", "{{price}}", path), *(("jsonBody", c, number, path) for c in ("gte", "lte"))]
    order = step(site.url("/{{price}}"), None, *same, method="POST", body='{"price": {{price}}}')
    assert check(steps(step(site.url(), {"price": {"jsonBody": path}}), order)).message is None
    assert (site.requests[1].path, site.requests[1].body) == (f"/{number}", f'{{"price": {number}}}'.encode())


def test_each_attempt_starts_with_no_cookies_and_other_hosts_get_none(check, shop):
    request = steps(step(shop.url("/login", "a.test")), step(shop.url("/login", "b.test")))
    check(request), check(request)
    assert [each.headers["Cookie"] for each in shop.requests] == [None] * 4


def test_a_cookie_from_a_redirect_can_be_captured(check, serve):
    moved = response(302, "", {"Location": "/home", "Set-Cookie": "XSRF=abc123xyz"})
    site = serve(lambda request: moved if request.path == "/" else response())
    again = step(site.url("/post"), headers=(("X-XSRF", "{{csrf}}"),))
    assert not check(steps(step(site.url(), {"csrf": {"cookie": "XSRF"}}), again)).error
    assert (site.requests[-1].headers["X-XSRF"], site.requests[-1].headers["Cookie"]) == (
        "abc123xyz",
        "XSRF=abc123xyz",
    )


def test_the_failed_step_is_named_and_ends_the_check(check, shop):
    row = check(
        steps(step(shop.url("/login")), step(shop.url("/cart"), AS_TOKEN, name="cart"), step(shop.url()))
    )
    assert row.message == "step 2 (cart): expected a 2xx status, got 401"
    assert [each.status for each in steps_of(row)] == ["success", "error", "skipped"]
    assert (row.status_code, len(shop.requests)) == (401, 2)
    assert "[redacted]" in row.body and "cookie-value" not in whole(row)


def test_a_step_that_gets_no_response_leaves_none_from_the_step_before(check, shop, serve):
    row = check(steps(step(shop.url("/login")), step(serve(b"").url())))
    assert row.message == "step 2: the server closed the connection without a complete response"
    assert (row.status_code, row.headers, row.body, row.latency_us) == (None, None, None, None)


def test_a_step_may_expect_another_status(check, shop):
    assert check(steps(step(shop.url("/cart"), None, ("statusCode", "eq", "401")))).message is None


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ({"jsonBody": "$.jwt"}, "$.jwt is missing from the body"),
        ({"jsonBody": "$.none"}, "$.none is null or empty"),
        ({"jsonBody": "$.all"}, "$.all is an array or an object, not a single value"),
        ({"header": "ETag"}, "the response has no ETag header"),
        ({"textBody": "jwt=(.+)"}, "its pattern is not in the body"),
        ({"textBody": "token(x)?"}, "its pattern found an empty group"),
        ({"cookie": "sid"}, "no cookie sid has been set"),
    ],
)
def test_a_capture_that_finds_nothing_fails_its_step(check, shop, source, reason):
    row = check(steps(step(shop.url("/login"), {"token": source}, name="login"), step(shop.url())))
    assert row.message == f"step 1 (login): could not capture token, because {reason}"
    assert (row.body, len(shop.requests)) == (None, 1)


@pytest.mark.parametrize("padding", [0, 185, 1010])
def test_a_value_is_hidden_in_the_response_that_it_came_from(check, serve, padding):
    site = serve(response(500, json.dumps({"": " " * padding, "token": TOKEN}), {"X-Token": quote(TOKEN)}))
    row = check(steps(step(site.url(), AS_TOKEN, ("textBody", "empty"), ("jsonBody", "eq", "x", "$.token"))))
    assert 'to be "x", got "[redacted]"' in row.message
    assert row.body and "tok/" not in whole(row)


def test_a_value_is_hidden_in_an_earlier_and_a_later_response(check, shop):
    early = step(shop.url("/login"), None, ("textBody", "empty", "", "", "warning"))
    echo = step(
        shop.url("/{{token}}"), None, ("textBody", "contains", "marks", "", "warning"), headers=BEARER
    )
    for last in (echo, echo | {"assertions": [{"kind": "textBody", "compare": "empty"}]}):
        row = check(steps(early, step(shop.url("/login"), AS_TOKEN), last))
        assert "[redacted]" in row.message and "1234567890" not in whole(row)


def test_a_response_that_is_cut_short_before_its_captures_is_not_kept(check, serve):
    site = serve(response(200, f'{{"token": "{TOKEN}"}}  ', {"X-Token": TOKEN})[:-1])
    row = check(steps(step(site.url(), AS_TOKEN)))
    assert row.message.startswith("step 1: the connection ended") and "1234567890" not in whole(row)


def test_one_steps_secrets_are_hidden_in_anothers_response(check, shop, serve):
    login = step(
        shop.url("/login"), {"id": {"jsonBody": "$.id"}}, method="POST", body='{"password": "hunter22"}'
    )
    echo = serve(lambda request: response(500, f"hunter22 {request.headers['X-Key']}"))
    row = check(steps(login, step(echo.url(), headers=(("X-Key", "sesame-{{id}}"),))))
    assert row.body == "[redacted] [redacted]"


def test_a_value_that_cannot_be_sent_fails_the_step_that_needs_it(check, serve):
    site = serve(response(200, json.dumps({"token": "abcd\r\nX-Admin: 1"})))
    row = check(steps(step(site.url(), AS_TOKEN), step(site.url(), headers=BEARER)))
    assert row.message == (
        "step 2: the request was not sent, because the value captured as token "
        "holds a line break or another control character"
    )
    assert len(site.requests) == 1


def test_a_location_can_be_followed_by_the_next_step(check, serve):
    site = serve(lambda _: response(201, "", {"Location": site.url("/orders/7?v=1")}))
    assert not check(
        steps(step(site.url(), {"new": {"header": "Location"}}), step(site.url("{{new}}")))
    ).error
    assert site.requests[1].path == "/orders/7?v=1"


def test_an_assertion_may_expect_a_captured_value(check, shop):
    login = step(shop.url("/login"), AS_TOKEN | {"id": {"jsonBody": "$.id"}})
    same = [("jsonBody", "eq", "{{id}}", "$.id"), ("textBody", "matches", "r {{token}}.,")]
    assert check(steps(login, step(shop.url("/cart"), None, *same, headers=BEARER))).message is None
    row = check(
        steps(login, step(shop.url("/cart"), None, ("jsonBody", "eq", "{{token}}", "$.id"), headers=BEARER))
    )
    assert row.message == 'step 2: expected $.id to be "{{token}}", got 42'


def test_captured_values_are_bounded(check, serve):
    site = serve(response(200, json.dumps({"token": "x" * 70_000})))
    row = check(steps(step(site.url(), AS_TOKEN), step(site.url(), {"more": {"jsonBody": "$.token"}})))
    assert row.message == "step 2: the captured values are over the limit of 128 KiB together"


def test_costly_captures_go_to_a_worker_and_have_its_limit(check, serve, monkeypatch):
    monkeypatch.setattr(worker_pool, "_slow_until", {"m": 2**62})
    large = serve(response(200, json.dumps({"pad": "x" * 4_000_000, "token": TOKEN})))
    row = check(steps(step(large.url(), AS_TOKEN, ("jsonBody", "empty", "", "$.token"))))
    assert row.message == 'step 1: expected $.token to be empty, got "[redacted]"'
    monkeypatch.setattr(worker_pool, "SLOW", Limits(0.1, 0.1))
    deep = serve(response(200, '{"a":' * 90 + "1" + "}" * 90))
    row = check(steps(step(deep.url(), {"x": {"jsonBody": "$..[?@..[?@..[?@..[?@..[?@..absent]]]]]"}})))
    assert "could not capture x, because finding it went over the limit on CPU time" in row.message


def test_degraded_after_is_for_all_steps_together(check, serve):
    # With no body behind the headers, their arrival is certain however late the checker reads them.
    slow = step(serve(after(0.1, response(body=b""))).url())
    assert check(steps(slow, slow), degraded_after=199).request_status == "degraded"


def test_the_timeout_is_for_all_steps_together(check, serve):
    first = step(serve(after(1, response())).url())
    second = step(serve(after(1.9, response())).url())
    row = check(steps(first, second, first), timeout=2000)
    assert "timed out after 2s" in row.message
    assert [each.status for each in steps_of(row)] == ["success", "error", "skipped"]


def test_a_warning_names_its_step_and_stops_nothing(check, shop):
    warned = step(shop.url("/login"), None, ("jsonBody", "length_gte", "1", "$.all", "warning"))
    row = check(steps(warned | {"name": "a"}, warned))
    assert row.request_status == "success" and len(set(warnings_of(row))) == 2
    assert row.message.startswith(
        "warning: step 1 (a): expected $.all to have a length of at least 1, got 0; warning: step 2"
    )


def test_each_certificate_warns_once(check, serve, ca):
    sound, ending = (step(serve(tls=ca.server_context(days=days)).url()) for days in (90, 3))
    row = check(steps(sound, ending, ending, sound))
    assert row.request_status == "success" and len(warnings_of(row)) == 1
    assert row.message.startswith("warning: step 2: the certificate expires on")
    assert (row.certificate_expires - row.timestamp) // 86_400_000 == 3
    assert check(steps(sound, ending), certificate_warning=0).message is None


def test_a_step_may_use_oauth_and_shares_its_token(check, start):
    oauth = start(OAuthServer())
    auth = {
        "kind": "oauth2",
        "tokenUrl": oauth.endpoint.url(),
        "clientId": CLIENT_ID,
        "clientSecret": CLIENT_SECRET,
    }
    call = step(oauth.api.url(), auth=auth)
    assert (check(steps(call, call)).message, len(oauth.issued)) == (None, 1)
    row = check(steps(call, step(oauth.api.url(), auth=auth | {"clientSecret": "wrong"})))
    assert row.message.startswith("step 2: got no token from the token endpoint")


def test_the_guard_names_the_step(checker_with, shop):
    with pytest.raises(Refused, match=r"^step 1 \(login\): .*ALLOW_PRIVATE"):
        checker_with(allow_private=False)(steps(step(shop.url(), name="login")))


def test_nothing_is_sent_if_a_later_step_cannot_be_judged(check, shop):
    with pytest.raises(Refused, match="a capture cannot be used"):
        check(steps(step(shop.url("/login")), step(shop.url(), {"x": {"textBody": "no group"}})))
    assert not shop.requests
