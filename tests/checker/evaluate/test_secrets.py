import json
from urllib.parse import quote, quote_plus

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from common.model.redaction import Redactor, redact, shown_target
from common.model.spec import HttpRequest, Spec, TcpRequest
from tests.support.targets import response

SECRET = "s3cr3t/+ t0k=en"


def spec_with(url="http://a.test/", **secrets):
    return Spec("m", HttpRequest(url), secrets=tuple(secrets.items()))


def test_nothing_that_a_target_echoes_reaches_the_row(check, serve):
    def echo(request):
        sent = {"path": request.path, "headers": dict(request.headers), "json": json.loads(request.body)}
        headers = {
            "Set-Cookie": "id=cookie-jar; Secure",
            "X-Seen": request.headers["X-Key"],
            "Link": request.path,
        }
        return response(500, json.dumps(sent | {"session": "cookie-jar"}, indent=1), headers)

    target = serve(echo)
    request = HttpRequest(
        target.url(f"/?key={SECRET}", "me:hunter22@a.test"),
        "POST",
        headers=(("X-Key", "header-value"), ("Cookie", "a=crumbs-1; b=crumbs-2")),
        body='{"password":"in-the-body"}',
    )
    rules = [
        ("textBody", "eq", SECRET),
        ("header", "empty", "", "set-cookie"),
        ("jsonBody", "empty", "", "$.json"),
    ]
    row = check(request, *rules, secrets=(("KEY", SECRET),))
    stored = msgspec.json.encode(row).decode()
    for secret in (
        "s3cr3t",
        "hunter22",
        "bWU6aHVudGVyMjI",
        "header-value",
        "crumbs",
        "in-the-body",
        "cookie-jar",
    ):
        assert secret not in stored
    assert row.url == target.url("/?key=${KEY}", "a.test")
    assert json.loads(row.headers)["Set-Cookie"] == "id=[redacted]; Secure"
    assert '"password": "[redacted]"' in row.body


def test_a_secret_url_stays_out_of_errors(check):
    url = "http://hidden-host.test/hidden-path"
    row = check(url, secrets=(("URL", url),))
    assert (row.url, row.message) == ("${URL}", "${URL} does not exist (NXDOMAIN)")


@pytest.mark.parametrize("padding", [1015, 2040, 4090])
def test_an_excerpt_cut_inside_a_secret_shows_none_of_it(check, serve, padding):
    long_secret = "Z" + "Q" * 3000
    for text in ("." * padding + "ZQQQQQQQQQQQ-end", long_secret + "." * (padding // 4) + long_secret):
        row = check(serve(response(500, text)).url(), secrets=(("A", "ZQQQQQQQQQQQ-end"), ("B", long_secret)))
        assert "Z" not in row.body and "Q" not in row.body


@pytest.mark.parametrize(
    "spelling",
    [SECRET, quote(SECRET), quote(SECRET, safe=""), quote_plus(SECRET), SECRET.replace("/", "\\/")],
)
def test_encoded_forms(spelling):
    assert redact(spec_with(KEY=SECRET), f"<{spelling}>") == "<${KEY}>"


def test_short_and_common_values_garble_nothing():
    spec = spec_with("http://eu.a.test/v1/queue/1", N="1", AREA="eu", STAGE="prod", FLAG="true")
    assert redact(spec, "1 product is true of prod") == "1 product is true of ${STAGE}"
    assert shown_target(spec) == "http://${AREA}.a.test/v1/queue/${N}"


def test_shown_targets():
    assert shown_target(spec_with("http://me:a@b@a.test/@x?u=http://c@d")) == "http://a.test/@x?u=http://c@d"
    assert shown_target(spec_with("http://a.test/?u=http://c@d")) == "http://a.test/?u=http://c@d"
    assert shown_target(Spec("m", TcpRequest("::1", 22))) == "[::1]:22"


@pytest.mark.parametrize(
    "name", ["token", "access_token", "key", "apiKey", "x-api-key", "sig", "X-Amz-Signature"]
)
def test_a_credential_written_into_a_query_is_hidden(check, serve, name):
    target = serve(lambda request: response(500, f"{request.path} has a wrong hush/hush"))
    row = check(target.url(f"/?page=second&{name}=hush%2Fhush&sortkey=newest"))
    assert "hush" not in msgspec.json.encode(row).decode()
    assert row.url == target.url(f"/?page=second&{name}=[redacted]&sortkey=newest")


@given(st.text("xyz", min_size=6, max_size=30), st.text("xyz", min_size=6, max_size=30), st.integers(5, 80))
def test_overlapping_secrets_leave_nothing_at_any_cut(one, other, limit):
    shown = Redactor(spec_with(A=one, B=other)).clip(f"{one}-{other}-{one}", limit)
    assert not set(shown) & set("xyz")
    assert len(shown) <= limit


def test_a_row_is_small_and_valid_whatever_comes(check, serve):
    headers = "".join(f"H{n}: {'é' * 200}\r\n" for n in range(200)).encode("latin-1")
    head = b"HTTP/1.1 500 X\r\nContent-Type: text/plain; charset=utf-7\r\n" + headers
    row = check(
        serve(head + b"\r\n+2AA-\xff" * 9000).url(), ("textBody", "empty"), ("textBody", "matches", "x")
    )
    assert row.status_code == 500
    assert len(msgspec.json.encode(row)) < 32_000


def test_a_variable_that_ends_in_a_line_break_is_hidden_in_the_target():
    assert shown_target(spec_with("http://a.test/hush", HOOK="http://a.test/hush\n")) == "${HOOK}"
    assert shown_target(spec_with("http://a.test/?key=hush", KEY="hush\r\n")) == "http://a.test/?key=${KEY}"


@pytest.mark.parametrize("value", ["hush.test:81", "hush.test/health"])
def test_the_host_in_a_variable_that_is_part_of_a_url_stays_out_of_errors(check, value):
    row = check(f"http://{value}", secrets=(("WHERE", value),))
    assert row.message == "${WHERE} does not exist (NXDOMAIN)"
