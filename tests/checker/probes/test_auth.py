import asyncio
import json
import threading
import time
from base64 import b64encode
from urllib.parse import parse_qs

import httpx
import msgspec
import pytest

from checker.measurement import Refused
from checker.net import cache
from checker.net.http import digest
from common.model.spec import HttpRequest, Tls
from common.model.spec.auth import BasicAuth, DigestAuth, OAuth2
from tests.support.auth_servers import CLIENT_ID, CLIENT_SECRET, PASSWORD, USER, Apache, Lighttpd, OAuthServer
from tests.support.targets import response

LET_IN = ("textBody", "eq", "let in")
SHOW_BODY = ("textBody", "empty")
CHALLENGE = 'Digest realm="r", nonce="n1", qop="auth"'


@pytest.fixture(scope="module")
def lighttpd():
    with Lighttpd() as server:
        yield server


@pytest.fixture
def oauth(start):
    return start(OAuthServer())


def client(endpoint, url=None, secret=CLIENT_SECRET, request=None, **more):
    if isinstance(endpoint, OAuthServer):
        endpoint, url = endpoint.endpoint, url or endpoint.api.url()
    return HttpRequest(url, auth=OAuth2(endpoint.url("/token"), CLIENT_ID, secret, **more), **request or {})


def whole(row):
    return msgspec.json.encode(row).decode()


@pytest.mark.parametrize("folder", ["basic", "MD5", "SHA-256", "SHA-512-256", "MD5-or-SHA-256"])
def test_lighttpd_takes_the_password(check, lighttpd, folder):
    url, kind = (
        f"http://{lighttpd.address}/{folder}/a b?x=1,2",
        BasicAuth if folder == "basic" else DigestAuth,
    )
    assert check(HttpRequest(url, auth=kind(USER, PASSWORD)), LET_IN).message is None
    assert check(HttpRequest(url)).status_code == 401


@pytest.mark.parametrize("more", ["algorithm=SHA-256-sess", "algorithm=MD5-sess"])
def test_lighttpd_takes_a_session_key(lighttpd, more):
    """It never offers one, so its challenge is reworded on the way."""
    path = "/MD5/a%20b" if "MD5" in more else "/SHA-256/a%20b"
    offer = httpx.get(f"http://{lighttpd.address}{path}", trust_env=False).headers["WWW-Authenticate"]
    (challenge,) = digest.challenges([f"{offer}, {more}"])
    header, _ = digest.answer(DigestAuth(USER, PASSWORD), challenge, "GET", path, b"")
    reply = httpx.get(f"http://{lighttpd.address}{path}", headers={"Authorization": header}, trust_env=False)
    assert reply.text == "let in"


def test_apache_challenges_each_hop_and_refuses_a_wrong_password(check):
    with Apache() as apache:
        request = HttpRequest(f"http://{apache.address}/folder", auth=DigestAuth(USER, PASSWORD))
        assert check(request, LET_IN).message is None
        row = check(HttpRequest(request.url, auth=DigestAuth(USER, "wrong")))
        assert row.message == "expected a 2xx status, got 401"


def test_a_password_is_not_sent_to_a_server_that_asks_for_it_in_the_clear(check, lighttpd):
    row = check(HttpRequest(f"http://{lighttpd.address}/basic/a b", auth=DigestAuth(USER, PASSWORD)))
    assert row.message == "the server asks for Basic authentication, not Digest"


@pytest.mark.parametrize("algorithm", ["MD5", "MD5-sess", "SHA-256", "SHA-256-sess"])
@pytest.mark.parametrize("qop", ['qop="auth-int, auth", ', ""])
def test_a_digest_is_that_of_httpx(monkeypatch, algorithm, qop):
    offer = f'Digest realm="r", {qop}nonce="n", opaque="o", algorithm={algorithm}'
    monkeypatch.setattr(digest, "token_hex", lambda _: "c")
    monkeypatch.setattr(httpx.DigestAuth, "_get_client_nonce", lambda *_: b"c")
    flow = httpx.DigestAuth(USER, PASSWORD).auth_flow(httpx.Request("PUT", "http://a.test/x?y"))
    sent = flow.send(httpx.Response(401, headers={"WWW-Authenticate": offer}, request=next(flow)))
    ours, _ = digest.answer(DigestAuth(USER, PASSWORD), *digest.challenges([offer]), "PUT", "/x?y", b"")
    ours, theirs = digest.challenges([ours, sent.headers["Authorization"]])
    assert theirs.items() <= ours.items()


def test_the_strongest_of_several_challenges_is_answered(check, serve):
    offers = 'Negotiate, Basic realm="Digest nonce=x", Digest nonce="a", '
    offers += 'Digest realm="q\\"", nonce="b", algorithm=sha-256'
    target = serve(response(401, "", [("WWW-Authenticate", offers), ("Set-Cookie", "node=7")]))
    check(HttpRequest(target.url(), "POST", body="hello", auth=DigestAuth(USER, PASSWORD)))
    first, second = target.requests
    assert "Authorization" not in first.headers
    assert 'realm="q\\"", nonce="b"' in second.headers["Authorization"]
    assert (second.headers["Cookie"], second.body) == ("node=7", b"hello")


def test_a_stale_nonce_gets_one_more_answer(check, serve):
    target = serve(response(401, "", {"WWW-Authenticate": f"{CHALLENGE}, stale=TRUE"}))
    assert check(HttpRequest(target.url(), auth=DigestAuth(USER, PASSWORD))).status_code == 401
    assert len(target.requests) == 3


@pytest.mark.parametrize(
    "offer", ["Digest realm=r", "Digest nonce=n, algorithm=SHA-1", "Digest nonce=n, qop=x"]
)
def test_a_challenge_that_cannot_be_answered(check, serve, offer):
    target = serve(response(401, "", {"WWW-Authenticate": offer}))
    assert (
        "Digest challenge needs" in check(HttpRequest(target.url(), auth=DigestAuth(USER, PASSWORD))).message
    )


@pytest.mark.parametrize(
    "auth", [BasicAuth(USER, PASSWORD), BasicAuth("key_123456"), DigestAuth(USER, PASSWORD)]
)
def test_echoed_credentials_are_hidden(check, serve, auth):
    def echo(request):
        sent = request.headers.get("Authorization", "")
        body = f"{sent} {auth.password or auth.username}"
        return response(500 if sent else 401, body, {"WWW-Authenticate": CHALLENGE, "X-Echo": sent})

    target = serve(echo)
    row = check(HttpRequest(target.url(), auth=auth), SHOW_BODY)
    sent = target.requests[-1].headers["Authorization"]
    proof = next(digest.challenges([sent])).get("response") or sent.split()[1]
    assert row.body.count("[redacted]") == 2
    assert proof not in whole(row)


@pytest.mark.parametrize("kind", ["basic", "digest", "oauth2"])
def test_credentials_stay_on_their_origin(check, serve, oauth, kind):
    other = serve(response(401, "", {"WWW-Authenticate": CHALLENGE}))

    def answer(request):
        if "Authorization" not in request.headers:
            return response(401, "", {"WWW-Authenticate": CHALLENGE})
        return response(307, "", {"Location": "/on" if request.path == "/" else other.url()})

    home = serve(answer)
    login = (BasicAuth if kind == "basic" else DigestAuth)(USER, PASSWORD)
    row = check(client(oauth, home.url()) if kind == "oauth2" else HttpRequest(home.url(), auth=login))
    assert (row.status_code, home.requests[-1].path) == (401, "/on")
    assert [each.headers["Authorization"] for each in other.requests] == [None]


@pytest.mark.parametrize(("place", "requests"), [("header", 2), ("body", 3)])
def test_the_secret_goes_where_the_endpoint_takes_it_and_that_is_remembered(check, start, place, requests):
    oauth = start(OAuthServer(place))
    assert check(client(oauth, scopes=("read", "write"))).message is None
    oauth.tokens.clear()
    assert check(client(oauth, scopes=("read", "write"))).message is None
    assert len(oauth.endpoint.requests) == requests


def test_a_token_request_carries_what_was_asked_for(check, start):
    oauth = start(OAuthServer("body"))
    check(
        client(oauth, scopes=("read", "write"), audience="a&b", params={"resource": "r"}, client_auth="body")
    )
    (request,) = oauth.endpoint.requests
    fields = {name: value for name, (value,) in parse_qs(request.body.decode()).items()}
    assert (fields["scope"], fields["audience"], fields["resource"]) == ("read write", "a&b", "r")
    assert "Authorization" not in request.headers


def test_monitors_share_one_token_and_one_fetch(check, oauth):
    async def many():
        return await asyncio.gather(*(check.row(client(oauth, oauth.api.url(f"/{n}"))) for n in range(4)))

    for issued in (1, 2):
        assert {row.message for row in check.run(many()) + check.run(many())} == {None}
        assert len(oauth.issued) == issued
        oauth.tokens.clear()


def test_other_credentials_or_scopes_do_not_get_the_kept_token(check, oauth):
    check(client(oauth))
    assert check(client(oauth, secret="another")).error
    check(client(oauth, scopes=("write",)))
    assert len(oauth.issued) == 2


def test_a_token_is_renewed_shortly_before_it_expires(check, oauth, monkeypatch):
    for later, issued in ((0, 1), (3500, 1), (3580, 2)):
        monkeypatch.setattr(cache, "time", lambda later=later: time.time() + later)
        check(client(oauth))
        assert len(oauth.issued) == issued
    assert len(oauth.api.requests) == 3


@pytest.mark.parametrize("status", [401, 403])
def test_a_revoked_token_is_replaced_outside_the_latency(check, oauth, status):
    def slowly(answer):
        def wrapped(request):
            reply = answer(request)
            time.sleep(0.3 if b"you sent" not in reply or b" 200 " not in reply else 0)
            return reply

        return wrapped

    check(client(oauth))
    oauth.tokens.clear()
    oauth.refusal, oauth.endpoint.answer, oauth.api.answer = status, slowly(oauth.grant), slowly(oauth.serve)
    row = check(client(oauth))
    assert (row.message, len(oauth.issued)) == (None, 2)
    assert max(row.latency_us, row.ttfb_us, row.self_delay_us or 0) < 290_000


def test_a_new_token_that_is_refused_is_the_targets_failure_and_both_are_hidden(check, oauth):
    check(client(oauth))
    basic = oauth.endpoint.requests[0].headers["Authorization"]
    oauth.api.answer = lambda _: response(401, " ".join([*oauth.issued, basic, CLIENT_SECRET]))
    row = check(client(oauth))
    assert (row.message, len(oauth.api.requests)) == ("expected a 2xx status, got 401", 3)
    assert row.body == "[redacted] [redacted] Basic [redacted] [redacted]"


def test_an_expected_refusal_costs_no_token(check, oauth):
    oauth.api.answer = response(403)
    assert not any(check(client(oauth), ("statusCode", "eq", "403")).error for _ in range(3))
    assert (len(oauth.issued), len(oauth.api.requests)) == (1, 3)


@pytest.mark.parametrize(
    ("more", "reason"),
    [({"secret": "wrong"}, "401 (invalid_client)"), ({"scopes": ("all",)}, "400 (invalid_scope)")],
)
def test_a_refusal_names_the_token_endpoint(check, oauth, more, reason):
    row = check(client(oauth, **more))
    server = f"127.0.0.1:{oauth.endpoint.port}"
    assert row.message == f"got no token from the token endpoint {server}: it answered {reason}"
    assert (row.latency_us, row.status_code, oauth.api.requests) == (None, None, [])


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        (response(503, "<html>"), "it answered 503"),
        (response(200, "<html>"), "its answer is not JSON with an access_token, within 64 KiB"),
        (response(200, "[" * 5000), "within 64 KiB"),
        (response(200, '{"access_token": 7}'), "within 64 KiB"),
        (response(200, '{"error": "denied"}'), "it answered 200 (denied)"),
        (response(200, json.dumps({"access_token": "a\r\nX: 1"})), "characters that a header cannot carry"),
        (response(307, "", {"Location": "/other"}), "it answered 307 (a redirect, which is not followed)"),
        (response(400, json.dumps({"error_description": f"not {CLIENT_SECRET}"})), "400 (not [redacted])"),
        (b"", "the server closed the connection without a complete response"),
    ],
    ids=range(9),
)
def test_a_broken_token_endpoint(check, serve, answer, reason):
    endpoint, api = serve(answer), serve()
    message = check(client(endpoint, api.url())).message
    assert message.startswith("got no token from the token endpoint") and message.endswith(reason)
    assert not api.requests and {each.path for each in endpoint.requests} == {"/token"}


@pytest.mark.parametrize("life", ['"3599"', "0", "null", '"NaN"', "1e300", "[]"])
def test_any_spelling_of_a_tokens_life(check, serve, life):
    endpoint = serve(response(200, f'{{"access_token": "abcdef", "expires_in": {life}}}'))
    request = client(endpoint, serve().url())
    assert (check(request).message, check(request).message, len(endpoint.requests)) == (None, None, 1)


@pytest.mark.parametrize("timeouts", [(200, 20_000), (20_000, 200)])
def test_each_waiter_keeps_its_own_timeout(check, oauth, timeouts):
    released = threading.Event()
    oauth.endpoint.answer = lambda request: released.wait(20) and oauth.grant(request)

    async def both():
        rows = {each: asyncio.ensure_future(check.row(client(oauth), timeout=each)) for each in timeouts}
        hurried = await rows[200]
        released.set()
        return hurried, await rows[20_000]

    hurried, patient = check.run(both())
    assert "token endpoint" in hurried.message and "timed out after 200ms" in hurried.message
    assert patient.message is None


def test_a_fetch_outlives_the_check_that_began_it(check, oauth):
    async def cancel_the_first():
        first, second = (asyncio.ensure_future(check.row(client(oauth))) for _ in range(2))
        await asyncio.sleep(0)
        first.cancel()
        return await second

    assert (check.run(cancel_the_first()).message, len(oauth.issued)) == (None, 1)


def test_the_token_endpoint_is_behind_the_guard(checker_with, oauth):
    with pytest.raises(Refused, match=r"^got no token from the token endpoint .*ALLOW_PRIVATE"):
        checker_with(allow_private=False)(client(oauth))
    assert not oauth.endpoint.requests


def test_only_the_same_host_inherits_the_requests_tls(checker_with, start, ca):
    check, oauth = checker_with(ca_file=""), start(OAuthServer(tls=ca.server_context()))
    lax, elsewhere = {"tls": Tls(verify=False)}, oauth.api.url(host="a.test")
    assert check(client(oauth, request=lax)).message is None
    row = check(client(oauth, elsewhere, request=lax))
    assert "token endpoint" in row.message and "certificate" in row.message
    row = check(client(oauth, elsewhere, tls=Tls(ca=ca.pem)))
    assert (row.message, row.certificate_expires) == (None, None)


def test_basic_is_utf8(check, serve):
    target = serve()
    check(HttpRequest(target.url(), auth=BasicAuth("é", "ü")))
    assert target.requests[0].headers["Authorization"] == f"Basic {b64encode('é:ü'.encode()).decode()}"
