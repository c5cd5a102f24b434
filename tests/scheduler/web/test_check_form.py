import html
import json
import re
from textwrap import indent

import pytest
import trustme
from msgspec.structs import replace

from common.model.results import OnDemandResult, Verdict
from common.model.spec import KINDS, HttpRequest, IcmpRequest, TcpRequest
from common.model.spec.keys import keys_of, tag_of
from scheduler.config.schema.export import export_check
from scheduler.config.schema.load import load
from scheduler.web.pages.check_form import CheckForm, kind_labels, typed_for_check
from scheduler.web.pages.fields import change_rows
from tests.support.dashboard import read_monitors, row_of


async def test_the_form_shows_the_addresses_that_each_kind_declares(site, monkeypatch):
    monkeypatch.setattr(IcmpRequest, "examples", ("ping://host",))
    await site.log_in()
    page = (await site.visitor.get("/check")).text
    assert "<code>ping://host</code>" in page


def errors_of(response):
    found = re.findall(r'(?s)<p class="problem" id="(.*?)-problem">(.*?)</p>', response.text)
    return {name: html.unescape(re.sub("<.*?>", "", text)) for name, text in found}


def spec_of(values, secrets=None):
    form = CheckForm(values)
    spec = form.spec(secrets)
    assert spec, [(f.name, f.problems) for outer in form.options for f in outer.walk() if f.problems]
    return spec


@pytest.mark.parametrize("kind", kind_labels())
def test_every_key_of_every_kind_has_a_field(kind):
    def paths(struct, prefix):
        for key in keys_of(struct).values():
            name, inner = prefix + key.name, [t for t in key.types if hasattr(t, "__struct_fields__")]
            yield from () if inner else [name]
            if inner:
                at = f"{name}[0]" if key.container else name
                values.update({at: "row", f"{at}.kind": tag_of(inner[-1])})
                yield from paths(inner[-1], f"{at}.")

    struct, values = KINDS[kind], {"kind": kind}
    wanted = set(paths(struct, "" if struct.file_key in keys_of(struct) else "request."))
    values |= {name: "header" for name in wanted if name.endswith("assertions[0].kind")}
    offered = {field.name for outer in CheckForm(values).options for field in outer.walk()}
    assert wanted - offered <= {"request.url", "request.host", "request.port"}  # The address gives these.


REQUESTS = """
http:
  timeout: 5s
  certificateWarning: false
  request:
    url: https://a.test/x?token=hunter0&literal=$${X}
    method: PUT
    headers: {X-Key: [hunter1, hunter2], Accept: "*/*"}
    body: "hunter3\\nmore"
    followRedirects: false
    ipVersion: 6
    tls: {verify: false, serverName: b.test}
    auth: {kind: oauth2, tokenUrl: "https://a.test/t", clientId: me, clientSecret: hunter4, scopes: [a, b],
           params: {resource: hunter5}, clientAuth: body}
    proxy: socks5://me:hunter6@p.test:1080
  assertions:
    - {kind: jsonBody, path: $.a, compare: length_gte, target: 1, severity: warning}
    - {kind: header, key: Via, compare: not_empty}
tcp:
  kind: tcp
  request: {host: "::1", port: 25, starttls: smtp, tls: {}, sendBase64: aHVudGVyNw==, expect: "2"}
dns:
  kind: dns
  request: {host: a.test, resolver: "ns.test:53", records: [MX, TXT]}
  assertions: [{kind: dnsRecord, key: MX, compare: contains, target: mail}]
icmp: {kind: icmp, request: {host: "::1", ipVersion: 6}}
grpc: {kind: grpc, request: {host: a.test, port: 1, service: orders, tls: {}, headers: {x-key: hunter8}}}
websocket: {kind: websocket, request: {url: "wss://a.test/", send: "hunter9\\r\\n", expect: pong}}
steps:
  kind: steps
  steps:
    - request: {url: "https://a.test/", method: POST, body: hunter10}
      capture: {t: {jsonBody: $.t}}
    - request: {url: "https://a.test/{{t}}", auth: {kind: basic, username: hunter11}}
      assertions: [{kind: statusCode, compare: eq, target: 204}]
"""


def test_a_check_of_each_kind_fills_the_form_that_asks_for_it_again(tmp_path):
    monitors = read_monitors(tmp_path, "monitors:" + indent(REQUESTS, "  ")).monitors
    assert monitors.keys() == kind_labels().keys()
    for monitor in monitors.values():
        spec = replace(monitor.spec, id="adhoc", attempts=3 if monitor.id == "http" else 1)
        keys, secrets = export_check(spec, ["ams"], "c0ffee")
        values = typed_for_check(keys)
        assert "hunter" not in str(values)
        assert spec_of(values, secrets) == spec


@pytest.mark.parametrize(
    ("typed", "request_"),
    [
        ({"target": "a.test"}, HttpRequest("https://a.test")),
        ({"target": "a.test:22"}, TcpRequest("a.test", 22)),
        ({"target": "a.test", "kind": "icmp"}, IcmpRequest("a.test")),
        (
            {"target": "a.test", "request.body": "${HOME}\r\n"},
            HttpRequest("https://a.test", "POST", body="${HOME}\n"),
        ),
    ],
)
def test_an_address_is_enough_and_text_stays_as_typed(typed, request_):
    assert spec_of(typed).request == request_


def test_removing_a_row_keeps_those_after_it():
    values = {"a[0]": "row", "a[0].x": "0", "a[1]": "row", "a[1].x": "1", "a[1].b[0]": "row", "ab[1]": "row"}
    assert change_rows(values, "", "a[0]") == {
        "a[0]": "row",
        "a[0].x": "1",
        "a[0].b[0]": "row",
        "ab[1]": "row",
    }


async def test_errors_sit_by_their_fields_and_what_was_typed_stays(site, tmp_path):
    form = {"csrf": await site.log_in(), "target": "http://127.0.0.1:9/typed", "region": "ams"}
    (tmp_path / "ca.pem").write_bytes(trustme.CA().cert_pem.bytes())
    for mistake, field, words in [
        ({"request.headers": "no colon"}, "request.headers", "one a line"),
        ({"timeout": "soon"}, "timeout", "not a duration"),
        ({"timeout": "10"}, "timeout", "needs a unit, such as 10s"),
        ({"assertions[0]": "row", "assertions[0].target": "fine"}, "assertions[0].target", "number"),
        ({"request.ipVersion": "5"}, "request.ipVersion", "not an IP version"),
        ({"request.proxy": "ftp://a.test"}, "request.proxy", "proxy's URL"),
        ({"request.tls.ca": str(tmp_path / "ca.pem")}, "request.tls.ca", "not PEM text"),
        ({"request.auth.kind": "oauth2"}, "request.auth.tokenUrl", "required"),
        ({"kind": "dns"}, "target", "the options are for DNS"),
        ({"region": ""}, "region", "at least one region"),
        ({"at": "2030-01-01T10:00", "zone": "../etc"}, "at", "time zone"),
        ({"at": "2001-01-01T10:00"}, "at", "from now"),
    ]:
        response = await site.visitor.post("/check", data=form | mistake)
        assert response.status_code == 400
        assert words in errors_of(response).get(field, ""), errors_of(response)
        assert 'value="http://127.0.0.1:9/typed"' in response.text
    assert (await site.api.get("/checks")).json() == []


async def test_only_who_gave_a_secret_or_an_admin_may_send_it_again(site):
    tokens = {name: await site.token(name, "operator") for name in ("one", "other")}
    form = {"target": "http://127.0.0.1:9/", "region": "ams", "request.body": "hunter1"}
    sent = await site.visitor.post("/check", data=form | {"csrf": await site.log_in(tokens["one"])})
    id = sent.headers["location"].rpartition("/")[2]
    page = (await site.visitor.get(f"/check?like={id}")).text
    [variable] = set(re.findall(r"\$\{\w+_BODY\}", page))
    assert "hunter1" not in page
    for who, field, status in [
        ("one", "request.body", 303),
        ("one", "request.method", 400),
        ("other", "request.body", 400),
    ]:
        site.visitor.cookies.clear()
        again = form | {"like": id, field: variable, "csrf": await site.log_in(tokens[who])}
        assert (await site.visitor.post("/check", data=again)).status_code == status


async def test_a_monitors_check_lends_no_secret_and_offers_no_copy(site):
    id = (await site.api.post("/checks", json={"monitorId": "payroll"})).json()["id"]
    await site.log_in()
    page = (await site.visitor.get(f"/checks/{id}")).text
    assert 'href="/check?monitor=payroll"' in page
    assert "Save as monitor" not in page
    assert "not a secret that is kept" in (await site.api.post(f"/checks/{id}/save", json={})).text


@pytest.mark.parametrize("ending", ["\n", "", "\nstatusPage: {title: x}"])
async def test_the_yaml_of_two_posts_can_be_appended_to_a_file(site, tmp_path, ending):
    text = "defaults: {notify: ops}\nchannels: {ops: {kind: webhook, url: 'http://127.0.0.1:9/'}}\n"
    text += "monitors:\n    a: {request: {url: 'http://a.test'}}" + ending
    bodies = ['{"n": 1}', " two\r\nlines ${HOME} $${X} é\n"]
    for body in bodies:
        check = (await site.api.post("/checks", json={"target": "http://127.0.0.1:9/", "body": body})).json()
        text += check["yaml"]
    (tmp_path / "all.yaml").write_text(text)
    monitors = load(tmp_path / "all.yaml", {}).monitors.values()
    assert [(m.spec.request.body, m.notify) for m in monitors] == [(each, ("ops",)) for each in ("", *bodies)]


async def test_only_who_gave_an_ordinary_body_sees_it_again(site):
    tokens = {role: await site.token(role, role) for role in ("operator", "viewer", "admin")}
    form = {"target": "http://127.0.0.1:9/", "region": "ams", "csrf": await site.log_in(tokens["operator"])}
    plain, secret = [
        (await site.visitor.post("/check", data=form | {"request.body": body})).headers["location"]
        for body in ("item=teapot", "item=teapot&password=x")
    ]

    async def sees(token):
        site.visitor.cookies.clear()
        await site.log_in(token)
        paths = [plain, f"/api{plain}", secret, f"/api{secret}", "/api/checks", "/audit"]
        return [path for path in paths if "teapot" in (await site.visitor.get(path)).text]

    assert await sees(tokens["operator"]) == [plain, f"/api{plain}"]
    assert await sees(tokens["viewer"]) == await sees(tokens["admin"]) == []
    assert (await site.api.delete("/tokens/operator")).is_success
    assert await sees(await site.token("operator", "operator")) == []


async def test_a_result_tells_what_did_not_run_what_only_warns_and_what_latency_leaves_out(site):
    ids = [
        (await site.api.post("/checks", json={"target": "a.test", "regions": ["ams"]})).json()["id"]
        for _ in "12"
    ]
    rule = {"kind": "header", "key": "Via", "compare": "not_empty", "passed": False, "severity": "warning"}
    verdict = Verdict(
        "adhoc", "ams", site.clock.now, "success", site.clock.now, 0, 306_000, 0, "warning: no Via"
    )
    row = row_of(verdict, transfer_us=201_000, assertions=json.dumps([rule]))
    await site.scheduler.feed.absorb(
        [OnDemandResult(ids[0], "ams", None, "busy"), OnDemandResult(ids[1], "ams", row)]
    )
    await site.log_in()
    listing, unrun, warned = [
        (await site.visitor.get(p)).text for p in ("/check", *(f"/checks/{id}" for id in ids))
    ]
    assert "Not run" in listing
    assert "not run" in unrun
    assert "0 of" not in listing + unrun
    assert "<b>306 ms</b><small>+ 201 ms transfer" in warned.replace("\xa0", " ")
    assert "Warning" in warned
    assert "failed" not in warned.lower()


@pytest.mark.parametrize("path", ["/incidents?from=2031-05-04", "/report?to=yesterday"])
async def test_a_time_in_another_form_is_refused_with_the_form_that_is_taken(site, path):
    assert "epoch milliseconds" in (await site.api.get(path)).json()["error"]
