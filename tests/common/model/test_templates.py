import json
from urllib.parse import parse_qs, unquote, urlsplit
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from common.model.spec.auth import BasicAuth
from common.model.spec.kinds.steps import StepRequest

MARKS = "\"'\\/?#&=+%@:;<>{}[], .a1é"
values = st.text(MARKS + "\r\n\0", min_size=1, max_size=12)
quick = settings(max_examples=60, derandomize=True, database=None, deadline=None)


def filled(value, url="http://a.test/", **more):
    return StepRequest(url, **more).filled({"v": value, "other": "OTHER"})


@quick
@given(values.filter(lambda value: value not in (".", "..")))
@example("{{other}}")
def test_a_value_stays_in_its_part_of_a_url(value):
    url = urlsplit(filled(value, "http://a.test/x/{{v}}/y?a={{ v }}&b=1").url)
    assert (url.netloc, url.fragment) == ("a.test", "")
    assert [unquote(each) for each in url.path.split("/")] == ["", "x", value, "y"]
    assert parse_qs(url.query) == {"a": [value], "b": ["1"]}


@quick
@given(values)
@example('", "admin": true, "x": "')
@example('1, "admin": true')
def test_a_value_stays_in_its_json_string_or_form_field(value):
    body = json.loads(filled(value, body='{"q\\"": "<{{v}}>", "{{v}}!": "\\\\{{v}}", "bare": {{v}}}').body)
    assert str(body.pop("bare")) == value or float(value)
    assert body == {'q"': f"<{value}>", f"{value}!": f"\\{value}"}
    assert parse_qs(filled(value, body="a={{v}}&b=1").body) == {"a": [value], "b": ["1"]}


@quick
@given(st.text(MARKS, min_size=1, max_size=12))
def test_a_value_stays_text_in_xml(value):
    request = filled(value, headers=(("content-type", "text/xml"),), body="<a b='{{v}}'>{{v}}</a>")
    element = fromstring(request.body)
    assert (element.text, element.attrib) == (value, {"b": value})


@pytest.mark.parametrize(
    ("value", "sent"), [("42", 42), ("-1.5", -1.5), ("true", True), ("007", "007"), ("[1]", "[1]")]
)
def test_outside_a_json_string_a_value_is_one_scalar(value, sent):
    assert json.loads(filled(value, body="[{{v}}]").body) == [sent]


def test_a_value_does_not_choose_the_content_type():
    request = filled('{"a": 1}', body="{{v}}")
    assert request.headers == (("Content-Type", "application/x-www-form-urlencoded"),)


@pytest.mark.parametrize(
    ("link", "rest", "url"),
    [
        ("/a/b?c=d#e", "", "http://a.test/a/b?c=d"),
        ("HTTP://u:p@A.test:80/a", "/{{other}}", "http://a.test/a/OTHER"),
        ("//a.test/a?b", "?c", "http://a.test/a?b&c"),
    ],
)
def test_a_link_gives_the_path_and_the_query(link, rest, url):
    assert filled(link, "http://a.test{{v}}" + rest).url == url


@pytest.mark.parametrize(
    "link",
    [
        ".b.test/",
        "@b.test/",
        ":81/",
        "//b.test/",
        "http://a.test:81/",
        "https://a.test/",
        "http://a.test@b.test/",
        "/a\r\nX: 1",
    ],
)
def test_a_link_cannot_leave_the_origin(link):
    with pytest.raises(ValueError, match=r"^the value captured as v is (not a URL|a link to another)"):
        filled(link, "http://a.test{{v}}")


@pytest.mark.parametrize(
    ("value", "request_", "reason"),
    [
        ("..", {"url": "http://a.test/a/{{v}}/b"}, "would lead out of the URL's path"),
        (".", {"url": "http://a.test/a/{{v}}{{v}}?b"}, "would lead out of the URL's path"),
        ("a\nB: c", {"headers": (("A", "{{v}}"),)}, "holds a line break"),
        ("a; admin=1", {"headers": (("Cookie", "id={{v}}"),)}, "would start another cookie"),
        (
            "\r\n--x",
            {"headers": (("Content-Type", "multipart/form-data"),), "body": "{{v}}"},
            "holds a line break",
        ),
        ('"', {"body": '["\\{{v}}"]'}, "follows a backslash"),
        ("a:b", {"auth": BasicAuth("{{v}}", "x")}, "the username holds a colon"),
        ("x" * 100_000, {"body": "{{v}}" * 11}, "would add over 1,048,576 characters"),
    ],
    ids=range(8),
)
def test_a_value_that_cannot_be_escaped_is_refused(value, request_, reason):
    with pytest.raises(ValueError, match=reason):
        filled(value, **request_)
