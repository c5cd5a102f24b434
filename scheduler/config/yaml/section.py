"""Reads typed values out of a tree, expanding `${NAME}` and reporting each mistake where it stands."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from scheduler.config.problems import Problem, ProblemReport, closest, suggest
from scheduler.config.sources.files import Sources
from scheduler.config.yaml.tree import Map, Node, Null, Seq
from scheduler.config.yaml.values import BadValue, identifier

T = TypeVar("T")
D = TypeVar("D")
Place = str | int
"""A key of a mapping, or an index of a list."""
Privacy = Literal["setting", "secret", "shown"]
"""A setting may be quoted in a problem. A secret may not, and its variables are remembered so that results
can hide them. Text that is shown on pages and in alerts keeps its variables as they were written."""

VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}", re.ASCII)
_ODD_VARIABLE = re.compile(r"(?<!\$)\$\{\s*\w+\s*(:?[-?]|\s\}|$)")
_MAX_EXPANDED = 2**20
_OTHER_WORDS = {
    "interval": "frequency",
    "periodicity": "frequency",
    "retries": "retry",
    "attempts": "retry",
    "enabled": "active",
    "locations": "regions",
    "conditions": "assertions",
    "type": "kind",
    "value": "target",
    "operator": "compare",
    "duration": "for",
    "tz": "timezone",
    "url": "request.url",
    "host": "request.host",
    "port": "request.port",
    "method": "request.method",
    "headers": "request.headers",
    "body": "request.body",
}


@dataclass
class Context:
    """What all the sections of one load share. Without `env` and `sources`, text is taken as it is."""

    report: ProblemReport = field(default_factory=ProblemReport)
    env: Mapping[str, str] | None = None
    sources: Sources | None = None
    secrets: dict[str, str] = field(default_factory=dict)
    """The variables that secrets have used since this was last replaced."""
    unset: set[str] | None = None
    """If given, a variable may be unset, and is noted here. What depends on its value is then not checked."""


class Section:
    """A mapping or a list, at a known place in a file."""

    __slots__ = ("context", "file", "line", "node", "path")

    def __init__(self, context: Context, file: str, node: Map | Seq, path: str = "", line: int = 0) -> None:
        self.context, self.file, self.path, self.line = context, file, path, line
        self.node: Any = node

    def __iter__(self) -> Iterator[Any]:
        return iter(self.node if type(self.node) is Map else range(len(self.node)))

    def raw(self, key: Place) -> Node | None:
        """None if the key is absent or null."""
        value: Node | None = self.node[key] if type(key) is int else self.node.get(key)
        return None if type(value) is Null else value

    def _path(self, key: Place) -> str:
        if isinstance(key, int):
            return f"{self.path}[{key}]"
        return f"{self.path}.{key}" if self.path else key

    def locate(self, key: Place | None, message: str) -> Problem:
        if key is None:
            return Problem(self.file, self.line, self.path, message)
        line = self.node.lines[key] if isinstance(key, int) or key in self.node else self.line
        return Problem(self.file, line, self._path(key), message)

    def problem(self, key: Place | None, message: str) -> None:
        if key is not None and self._is_unknown(self.raw(key)):
            self.context.report.skip()
        else:
            self.context.report.add(self.locate(key, message))

    def _is_unknown(self, node: Node | None) -> bool:
        """Whether a value, or an item of a list, holds a variable that has been allowed to be unset."""
        if not (unset := self.context.unset):
            return False
        if isinstance(node, Seq):
            return any(map(self._is_unknown, node))
        return isinstance(node, str) and not unset.isdisjoint(variables_in(node))

    def warn(self, key: Place | None, message: str) -> None:
        if key is None or not self._is_unknown(self.raw(key)):
            self.context.report.warnings.append(str(self.locate(key, message)))

    def allow(self, keys: Collection[str], required: Collection[str] = ()) -> None:
        """Report unknown and missing keys. A misspelt key is not also reported as missing."""
        meant = []
        for key in self.node:
            if key not in keys:
                meant.append(self._unknown(key, keys))
        for key in required:
            if self.raw(key) is None and key not in meant:
                self.problem(key, "is required")

    def _unknown(self, key: str, keys: Collection[str]) -> str:
        other = _OTHER_WORDS.get(key.lower(), "")
        meant = closest(key, keys) or (other if other.partition(".")[0] in keys else "")
        message = f"did you mean {meant}?" if meant else f"unknown key{suggest(key, keys)}"
        # `{url:https://...}` is one key, and so is the end of an unquoted value that holds a comma.
        shown = re.sub(r"(?s)[^\w-].*|(?<=.{30}).+", "...", key)
        if ":" in key:
            message = "unknown key; put a space after the colon"
        self.context.report.add(Problem(self.file, self.node.lines[key], self._path(shown), message))
        return meant.partition(".")[0]

    def names(self) -> Iterator[str]:
        """The keys of a mapping whose keys the user chooses."""
        for key in self.node:
            try:
                yield identifier(key)
            except BadValue as refusal:
                line = self.node.lines[key]
                self.context.report.add(
                    Problem(self.file, line, self._path(key[:40]), f"this name {refusal}")
                )

    def mapping(self, key: Place, *, required: bool = False) -> "Section | None":
        value = self.raw(key)
        if type(value) is Map:
            return Section(self.context, self.file, value, self._path(key), self.node.lines[key])
        if value is not None or required:
            self.problem(key, f"expected a mapping of keys to values, found {_describe(value)}")
        return None

    def sequence(self, key: Place) -> "Section":
        """The list at a key. A single item counts as a list of one."""
        value = self.raw(key)
        line = self.line if value is None else self.node.lines[key]
        if not isinstance(value, Seq):
            value = Seq([] if value is None else [value])
            value.lines = [line] * len(value)
        return Section(self.context, self.file, value, self._path(key), line)

    def mappings(self, key: Place) -> Iterator["Section"]:
        items = self.sequence(key)
        return (item for index in items if (item := items.mapping(index, required=True)))

    def get(self, key: Place, convert: Callable[[str], T], default: D, privacy: Privacy = "setting") -> T | D:
        """Expand and convert one value. Gives the default if it is absent, or wrong, which is reported."""
        value = self.node[key] if type(key) is int else self.node.get(key)
        if type(value) is not str:
            if value is None or type(value) is Null:
                return default
            hint = "; if it is meant as text, put it in quotes" if privacy == "secret" else ""
            self.problem(key, f"expected a single value, found {_describe(value)}{hint}")
            return default
        try:
            return convert(self._expand(key, value, privacy) if "${" in value else value)
        except BadValue as refusal:
            subject = "the value" if privacy == "secret" or len(value) > 60 or "://" in value else repr(value)
            self.problem(key, f"{subject} {refusal}")
        except _UnsetVariable:
            pass
        return default

    def each(self, key: Place, convert: Callable[[str], T], privacy: Privacy = "setting") -> tuple[T, ...]:
        if (value := self.raw(key)) is None:
            return ()
        if not isinstance(value, Seq):
            only = self.get(key, convert, None, privacy)
            return () if only is None else (only,)
        items = self.sequence(key)
        return tuple([item for i in items if (item := items.get(i, convert, None, privacy)) is not None])

    def secret(self, key: Place) -> str:
        return self.get(key, str, "", "secret")

    def build(self, make: Callable[..., T], *args: Any, **fields: Any) -> T | None:
        """Call `make`, and report its ValueError, which must quote no value, at the key that it names."""
        try:
            return make(*args, **fields)
        except ValueError as error:
            message = str(error)
        keys = {key.lower().removesuffix("s"): key for key in self.node}
        words = (word.removesuffix("s") for word in re.findall(r"\w+", message.lower()))
        named = [keys[word] for word in words if word in keys]
        unknown = [key for key in named or self.node if self._is_unknown(self.node[key])]
        self.problem(next(iter(unknown or named), None), message)
        return None

    def _expand(self, key: Place, text: str, privacy: Privacy) -> str:
        env = self.context.env
        if env is None:
            return text
        if _ODD_VARIABLE.search(text):
            self.warn(key, "only the exact form ${NAME} expands, so this is used as written")
        names = variables_in(text)
        if unset := [name for name in dict.fromkeys(names) if name not in env]:
            env = {name: env.get(name, "") for name in names} | self._stand_ins(key, text, privacy, unset)
        if sum(len(env[name]) for name in names) > _MAX_EXPANDED:
            raise BadValue(f"expands to more than {_MAX_EXPANDED} characters")
        if privacy == "shown" and names:
            self.warn(key, f"${{{names[0]}}} is left as written, because this text is shown to people")
            env = {name: f"${{{name}}}" for name in names}
        for name in dict.fromkeys(names):
            if not env[name]:
                self.warn(key, f"the environment variable {name} is empty")
            elif privacy == "secret":
                self.context.secrets[name] = env[name]
        return VARIABLE.sub(lambda match: match[0][1:] if match[1] else env[match[2]], text)

    def _stand_ins(self, key: Place, text: str, privacy: Privacy, unset: list[str]) -> dict[str, str]:
        """Values for unset variables, so that the rest can be checked. Or raises _UnsetVariable."""
        if self.context.unset is not None:
            self.context.unset.update(unset)
            if privacy != "setting" or isinstance(key, int):
                scheme = "https://" if key in ("url", "endpoint") and text.startswith("${") else ""
                return {name: name.lower() for name in unset} | {unset[0]: scheme + unset[0].lower()}
        for name in unset:
            self.problem(key, f"the environment variable {name} is not set; $${{{name}}} is the text itself")
        raise _UnsetVariable


def variables_in(text: str) -> list[str]:
    return [name for escaped, name in VARIABLE.findall(text) if not escaped]


class _UnsetVariable(Exception):
    pass


def _describe(node: Node | None) -> str:
    if node is None:
        return "nothing"
    return "a single value" if isinstance(node, str) else "a list" if isinstance(node, Seq) else "a mapping"
