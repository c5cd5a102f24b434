import pytest

from scheduler.config.schema.export import monitor_yaml

STEPS = """
monitors:
  shop:
    kind: steps
    certificateWarning: false
    steps:
      - name: login
        request:
          url: https://shop.test/login
          method: POST
          body: ${BODY}
          auth: {kind: digest, username: probe, password: "${PASS}"}
        capture:
          token: {jsonBody: $.token}
      - name: cart
        request:
          url: https://shop.test/cart
          headers:
            X-Token: Bearer {{token}}
          auth: {kind: oauth2, tokenUrl: https://id.test/, clientId: a, clientSecret: "${K}", scopes: [read]}
        assertions:
          - {kind: textBody, compare: contains, target: ok, severity: warning}
"""
ENV = {"BODY": "a=b", "PASS": "hunter22", "K": "open-sesame"}
FIXED_HOST = "a captured value cannot choose the url's scheme, host or port"


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        (
            "{{token}}",
            "{{tokn}}",
            18,
            "headers.X-Token: no earlier step captures {{tokn}}; they capture token",
        ),
        ("/login", "/{{token}}", 8, "steps[0].request.url: no earlier step captures {{token}}"),
        ("target: ok", "target: '{{ a.b }}'", 21, "assertions[0].target: no earlier step captures {{a.b}}"),
        ("X-Token: Bearer", "Host: a", 18, "headers.Host: {{token}} cannot be used here"),
        ("[read]", "['{{token}}']", 19, "auth: {{token}} cannot be used here"),
        ("shop.test/cart", "{{token}}/cart", 16, FIXED_HOST),
        ("shop.test/cart", "{{token}}.test/", 16, FIXED_HOST),
        ("shop.test/cart", "shop.test:{{token}}", 16, FIXED_HOST),
        ("https://shop.test/cart", "'{{token}}'", 16, FIXED_HOST),
        ("name: cart", "name: login", 14, "steps[1].name: an earlier step has this name"),
        ("jsonBody: $.token", "jsonBody: '$.['", 13, "token.jsonBody: not a JSONPath"),
        ("jsonBody: $.token", "textBody: token", 13, "token.textBody: needs exactly one group"),
        (
            "jsonBody: $.token",
            "jsonBody: $.a, header: B",
            13,
            "exactly one of jsonBody, header, textBody and cookie",
        ),
        ("{jsonBody: $.token}", "$.token", 13, "capture.token: expected a mapping"),
        ("token: {", "a b: {", 12, "capture: what a capture is called must start with a letter"),
        ("kind: textBody", "kind: dnsRecord, key: A", 20, "a dnsRecord assertion does not fit"),
        (
            "certificateWarning: false",
            "assertions: {kind: textBody, compare: empty}",
            4,
            "assertions: assertions go in the step",
        ),
        ("kind: digest", "kind: ntlm", 11, "auth.kind: 'ntlm' is not a kind of auth"),
        ("username: probe", "username: 'a:b'", 11, "auth.username: the username holds a colon"),
        ("X-Token", "Authorization", 19, "give either auth or an Authorization header"),
        ("shop.test/login", "a:b@shop.test/", 11, "give either auth or credentials in the URL"),
        (
            "https://id.test/",
            "id.test",
            19,
            "tokenUrl: tokenUrl cannot be used: the URL must start with http",
        ),
        ("clientId: a, ", "", 19, "auth.clientId: is required"),
        ("scopes: [read]", "params: {scope: a}", 19, "params may not hold scope"),
        ("scopes: [read]", "clientAuth: post", 19, "auto, header"),
    ],
)
def test_a_mistake_is_reported_on_its_line(problems, old, new, line, words):
    (problem,) = problems(STEPS.replace(old, new), **ENV)
    assert problem.startswith(f"{line}: ") and words in problem


@pytest.mark.parametrize("count", [0, 21])
def test_the_number_of_steps_is_limited(problems, count):
    steps = ", ".join(["{request: {url: 'http://a.test/'}}"] * count)
    (problem,) = problems(f"monitors: {{m: {{kind: steps, steps: [{steps}]}}}}")
    assert problem == "1: monitors.m.steps: a monitor needs from 1 to 20 steps"


def test_exported_steps_load_again_and_show_no_secret(read):
    spec = read(STEPS, **ENV).monitors["shop"].spec
    text = monitor_yaml(spec, ["ams"])
    assert not any(value in text for value in ENV.values())
    assert read(text, **ENV).monitors["shop"].spec == spec


def test_a_username_without_a_password_is_exported_as_a_secret(read):
    config = read("monitors: {m: {request: {url: 'http://a.test/', auth: {kind: basic, username: key_123}}}}")
    assert "username: ${API_KEY}" in monitor_yaml(config.monitors["m"].spec, [])
