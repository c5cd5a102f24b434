"""Reads a request, a channel or any struct inside one, from the description that its fields give."""

from collections.abc import Callable, Collection
from functools import cache, partial
from typing import Any, Literal, TypeVar, get_args, get_origin

from msgspec import Struct

from common.expressions.extracting import compile_extractor
from common.expressions.matching import compile_path
from common.model.spec import Assertion, Headers, MonitorRequest, Tls
from common.model.spec.keys import Key, keys_of, tag_of
from common.model.spec.kinds.steps import Capture, StepError, StepsRequest
from common.model.spec.request import target_key
from scheduler.config.channels import Channel
from scheduler.config.schema.assertions import check_expression, read_assertion
from scheduler.config.schema.pem import fault_in_pair, pem_text
from scheduler.config.yaml import values
from scheduler.config.yaml.section import Place, Privacy, Section
from scheduler.config.yaml.tree import Null

S = TypeVar("S", bound=Struct)
Reader = Callable[[Section, Place], Any]
"""Reads the value at one place of a section. None if it is absent or was reported as wrong."""


def read_struct(section: Section, struct: type[S], also: Collection[str] = ()) -> S | None:
    """Read a mapping of a struct's keys, which may have the keys in `also` too. None if it has a problem."""
    section.allow([*also, *keys_of(struct)] if also else keys_of(struct), _required(struct))
    return read_fields(section, struct)


def read_fields(section: Section, struct: type[S]) -> S | None:
    """As `read_struct`, from a mapping whose keys the caller has checked."""
    report, node = section.context.report, section.node
    before = report.count
    fields = {
        attribute: value
        for name, attribute, read in _readers(struct)
        if name in node and (value := read(section, name)) is not None
    }
    if report.count > before or None in map(section.raw, _required(struct)):
        return None
    if struct is StepsRequest:
        return section.build(partial(_build_steps, section, struct), **fields)
    return section.build(struct, **fields)


def _build_steps(section: Section, struct: type[S], **fields: Any) -> S | None:
    """Reports a mistake in one of the steps on the line of its own key."""
    try:
        return struct(**fields)
    except StepError as error:
        *parents, key = error.path
        for place, inner in zip(parents, error.path[1:], strict=True):
            section = section.sequence(place) if type(inner) is int else section.mapping(place) or section
        section.problem(key, str(error))
        return None


def _read_tagged(section: Section, structs: Collection[type[S]], what: str) -> S | None:
    """Read the struct that the mapping's `kind` selects."""
    by_tag = {tag_of(struct): struct for struct in structs}
    if section.raw("kind") is None:
        section.problem("kind", f"is required: one of {', '.join(by_tag)}")
    kind = section.get("kind", values.choice(f"a kind of {what}", by_tag), None)
    return read_struct(section, by_tag[kind], ["kind"]) if kind else None


def read_channel(section: Section) -> Channel | None:
    return _read_tagged(section, get_args(Channel), "channel")


def read_headers(section: Section, place: Place) -> Headers:
    """A list of values sends the header once for each."""
    headers = section.mapping(place)
    if headers is None:
        return ()
    pairs = []
    for name in headers:
        if ":" in name or " " in name:
            headers.problem(None, "a header's name holds a colon or a space; write each as `Name: value`")
        elif type(value := headers.node[name]) is Null:
            pairs.append((str(name), str(value)))
        elif type(value) is str:
            pairs.append((name, headers.get(name, str.strip, "", "secret")))
        else:
            pairs += [(name, text) for text in headers.each(name, str.strip, "secret")]
    return tuple(pairs)


@cache
def _required(struct: type[Struct]) -> list[str]:
    return [key.name for key in keys_of(struct).values() if key.required]


@cache
def _readers(struct: type[Struct]) -> list[tuple[str, str, Reader]]:
    return [(key.name, key.attribute, _reader(struct, key)) for key in keys_of(struct).values()]


def _reader(struct: type[Struct], key: Key) -> Reader:
    if key.mark.holds == "headers":
        return read_headers
    if key.types == (Tls,):
        target = target_key(struct)
        return partial(_tls, by_scheme=target is not None and target.mark.holds == "url")
    if all(isinstance(each, type) and issubclass(each, Struct) for each in key.types):
        read: Reader = partial(_nested, key)
    else:
        read = _scalar(key)
    return partial(_several, key, read) if key.container else read


def _several(key: Key, read: Reader, section: Section, place: Place) -> object:
    if key.container is dict:
        mapping = section.mapping(place)
        return mapping and {name: "" if (item := read(mapping, name)) is None else item for name in mapping}
    items = section.sequence(place)
    found = [item for index in items if (item := read(items, index)) is not None]
    return tuple(dict.fromkeys(found) if key.mark.holds == "setting" else found)


def _nested(key: Key, parent: Section, place: Place) -> Struct | None:
    section, first = parent.mapping(place, required=bool(key.container)), key.types[0]
    if section is None:
        return None
    if first is Assertion:
        return read_assertion(section)
    if first is Capture:
        return _capture(section)
    if tag_of(first) and not issubclass(first, MonitorRequest):
        return _read_tagged(section, key.types, key.name)
    return read_struct(section, first)


def _capture(section: Section) -> Capture | None:
    capture = read_struct(section, Capture)
    if capture and capture.json_body:
        check_expression(section, "jsonBody", compile_path, capture.json_body)
    if capture and capture.text_body:
        check_expression(section, "textBody", compile_extractor, capture.text_body)
    return capture


def _tls(parent: Section, place: Place, *, by_scheme: bool) -> Tls | None:
    if isinstance(parent.raw(place), str):
        if by_scheme:
            parent.problem(place, "expected a mapping; the URL's scheme turns TLS on or off")
        return Tls() if not by_scheme and parent.get(place, values.boolean, False) else None
    section = parent.mapping(place)
    if section is None or (tls := read_struct(section, Tls)) is None:
        return None
    if tls.client_cert and (fault := fault_in_pair(tls.client_cert, tls.client_key or tls.client_cert)):
        section.problem("clientCert", fault)
    return tls


def _scalar(key: Key) -> Reader:
    if key.mark.pem:
        return lambda section, at: section.get(at, partial(pem_text, section, key.mark.pem), None, "secret")
    if key.types == (bytes,):
        return _binary
    convert = converter(key)
    privacy: Privacy = "secret" if key.types == (str,) and key.mark.holds != "setting" else "setting"
    return lambda section, place: section.get(place, convert, None, privacy)


def _binary(section: Section, place: Place) -> bytes | None:
    text_key = str(place).removesuffix("Base64")
    if text_key != str(place) and section.raw(text_key) and section.raw(place):
        section.problem(place, f"give either {text_key} or {place}")
    return section.get(place, values.binary, None, "secret")


def converter(key: Key) -> Callable[[str], object]:
    convert, only = key.mark.convert, key.types[0] if len(key.types) == 1 else None
    if get_origin(only) is Literal:
        by_word = {str(value): value for value in get_args(only)}
        choose = values.choice(key.mark.what, by_word)
        return lambda text: by_word[choose(convert(text) if convert else text)]
    if convert:
        return convert if convert is str.strip else values.checked(key.mark.what, convert)
    if only is int:
        low, high = key.limits.ge, key.limits.le
        return values.whole(int(low or 0), 999_999_999 if high is None else int(high))
    if only in (str, bool):
        return str if only is str else values.boolean
    raise TypeError(f"the field {key.attribute} needs a Mark with `convert` to be read from a monitor file")
