"""The check form: an address, and the fields of its kind."""

from typing import Any

from common.errors import BadInput
from common.hosts import with_port
from common.model.spec import KINDS, Spec
from common.model.spec.keys import keys_of
from common.model.spec.kinds.heartbeat import HeartbeatRequest
from common.model.spec.request import target_key
from scheduler.config.problems import InvalidConfig, Problem
from scheduler.config.schema.adhoc import monitor_from_mapping, read_address
from scheduler.config.schema.export import ADHOC_ID
from scheduler.config.schema.kept import Secrets
from scheduler.web.pages.field_words import OPTIONS, PLACEHOLDERS, label_of
from scheduler.web.pages.fields import (
    Field,
    Values,
    key_field,
    place_problems,
    struct_fields,
    typed_for,
    typed_for_key,
    values_of,
)

USUAL_KIND = next(iter(KINDS))
_DURATIONS = ("timeout", "degradedAfter", "certificateWarning")
_SETTINGS = ("timeout", "retry", "degradedAfter", "certificateWarning")


def kind_labels() -> dict[str, str]:
    """The kinds that can be checked, the usual ones first."""
    kinds = [kind for kind, struct in KINDS.items() if struct is not HeartbeatRequest]
    order = {kind: number for number, kind in enumerate(OPTIONS)}
    kinds.sort(key=lambda kind: order.get(kind, len(order)))
    return {kind: OPTIONS.get(kind, kind.capitalize()) for kind in kinds}


def _address_keys(kind: str) -> tuple[str, ...]:
    """The keys that the address gives. None, for a kind that has no address."""
    struct = KINDS[kind]
    return (key.name, "port") if struct.schemes and (key := target_key(struct)) else ()


def _prefix(kind: str) -> str:
    struct = KINDS[kind]
    return "" if struct.file_key in keys_of(struct) else f"{struct.file_key}."


class CheckForm:
    def __init__(self, values: Values) -> None:
        self.values = values
        self.kind = kind = values["kind"] if values.get("kind") in kind_labels() else USUAL_KIND
        self.struct = struct = KINDS[kind]
        self.address = None
        if _address_keys(kind):
            label = "URL or host" if _address_keys(kind)[0] == "url" else "Host"
            self.address = Field("target", label, "line", values.get("target", ""))
        self.request = struct_fields(struct, values, _prefix(kind), _address_keys(kind))
        self.assertions = []
        if struct.assertion_kinds:
            self.assertions = [key_field(struct, keys_of(Spec)["assertions"], values, "assertions")]
        self.settings = [
            Field(key, label_of(key), "line", typed, typed.strip() or None, placeholder=PLACEHOLDERS[key])
            for key, typed in ((key, values.get(key, "")) for key in _SETTINGS)
        ]
        self.problems: list[str] = []
        """Those that belong to no field."""

    @property
    def options(self) -> list[Field]:
        return [*self.request, *self.assertions, *self.settings]

    def forget_problems(self) -> None:
        """For a form that is still being filled in."""
        for outer in self.options:
            for each in outer.walk():
                each.problems.clear()

    @property
    def refused(self) -> bool:
        fields = [*self.options, *filter(None, [self.address])]
        return bool(self.problems) or any(each.problems for outer in fields for each in outer.walk())

    def spec(self, secrets: Secrets | None) -> Spec | None:
        """None if something is wrong, which is then noted by its field. `secrets` are an earlier check's."""
        kind, request = self._request()
        for each in self.settings:
            if each.name in _DURATIONS and (number := each.typed.strip()).replace(".", "").isdecimal():
                each.refuse(f"needs a unit, such as {number}s or {number}ms")
                each.value = None
        if request is None:
            return None
        mapping = {"kind": kind, "retry": 1} | values_of([*self.assertions, *self.settings])
        mapping |= {KINDS[kind].file_key: request} if _prefix(kind) else request
        try:
            spec = monitor_from_mapping(ADHOC_ID, mapping, secrets).spec
        except InvalidConfig as error:
            self._place(error.problems)
            return None
        return None if self.refused else spec

    def _request(self) -> tuple[str, dict[str, Any] | None]:
        given = values_of(self.request)
        for request in [given, *(step.get("request", {}) for step in given.get("steps", ()))]:
            if request.get("body") or request.get("bodyBase64"):
                request.setdefault("method", "POST")
        if self.address is None:
            return self.kind, given
        try:
            kind, keys = read_address(
                self.address.typed, "" if self.kind == USUAL_KIND else self.struct.schemes[0]
            )
        except BadInput as error:
            self.address.refuse(str(error))
            return self.kind, None
        if kind != self.kind and (self.kind != USUAL_KIND or given.keys() - keys_of(KINDS[kind]).keys()):
            labels = kind_labels()
            self.address.refuse(
                f"this address is for {labels[kind]}, but the options are for {labels[self.kind]}"
            )
            return kind, None
        return kind, keys | given

    def _place(self, problems: list[Problem]) -> None:
        for problem in place_problems(self.options, problems):
            if self.address and problem.key.startswith(self.struct.file_key):
                self.address.refuse(problem.message)
            else:
                self.problems.append(str(problem))


def typed_for_check(keys: dict[str, Any]) -> Values:
    """What someone would type to ask for an earlier check again."""
    kind = keys.get("kind", USUAL_KIND)
    struct = KINDS[kind]
    request = keys[struct.file_key] if _prefix(kind) else keys
    values = {"kind": kind} | typed_for(struct, request, _prefix(kind))
    values |= typed_for_key(keys_of(Spec)["assertions"], keys.get("assertions", []), "assertions")
    values |= {key: str(keys[key]).lower() for key in _SETTINGS if key in keys}
    if names := _address_keys(kind):
        address = request[names[0]]
        if "port" in request:
            address = with_port(address.strip("[]"), request["port"])
        values["target"] = address
    return values
