"""The JSONPath library, made safe for a target's document.

As it comes, each node that it visits spells out its whole path and forms a reference cycle with its parent,
and its patterns backtrack. Here a node is only a value, every step counts against the allowance, and patterns
are RE2's. The grammar and the meaning of each selector stay the library's.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import jsonpath
import msgspec
from jsonpath import filter, function_extensions, parse, segments, selectors, token

from common.expressions.cpu_allowance import spend
from common.expressions.matching import MAX_JSON_VALUES, TooMany, as_number, compile_pattern

MAX_STEP_VALUES = 2 * MAX_JSON_VALUES
"""Only a path that selects values several times over gets there. Inside a filter, all are held at once."""


class _Node:
    """Stands in for the library's JSONPathMatch."""

    __slots__ = ("obj", "root")
    path = ""
    parts = ()

    def __init__(self, obj: Any, root: Any, **_: Any) -> None:
        self.obj = obj
        self.root = root

    @property
    def value(self) -> Any:
        return self.obj

    def new_child(self, obj: Any, _key: Any) -> "_Node":
        return _Node(obj, self.root)

    def add_child(self, _child: Any) -> None:
        pass

    def filter_context(self) -> dict[str, Any]:
        return {}


class _Segment(segments.JSONPathChildSegment):
    def resolve(self, nodes: Iterable[Any]) -> Iterator[Any]:
        count = 0
        for node in nodes:
            for start in self._starts(_Node(node.obj, node.root)):
                for selector in self.selectors:
                    spend()
                    for selected in selector.resolve(start):
                        spend()
                        if (count := count + 1) > MAX_STEP_VALUES:
                            raise TooMany(f"a step of the path selects more than {MAX_STEP_VALUES:,} values")
                        yield selected

    def _starts(self, node: _Node) -> Iterable[Any]:
        return (node,)


class _Descent(_Segment, segments.JSONPathRecursiveDescentSegment):
    def _starts(self, node: _Node) -> Iterator[Any]:
        """The node and what is under it, in document order, less those from which nothing can be selected."""
        yield node
        first, *others = self.selectors
        name = first.name if isinstance(first, selectors.NameSelector) and not others else None
        # A slice is the only selector that looks into a string.
        sliced = any(isinstance(each, selectors.SliceSelector) for each in self.selectors)
        stack = [_children(node.obj)]
        while stack:
            for value in stack[-1]:
                kind = type(value)
                if kind is dict or kind is list:
                    if name is None or (kind is dict and name in value):
                        yield _Node(value, node.root)
                    stack.append(_children(value))
                    break
                if sliced and kind is str:
                    yield _Node(value, node.root)
            else:
                stack.pop()


def _children(value: Any) -> Iterator[Any]:
    spend()
    return iter(value.values() if type(value) is dict else value if type(value) is list else ())


class _Regex(filter.RegexLiteral):
    def __str__(self) -> str:
        return f"/{self.value.pattern}/"


class _Parser(parse.Parser):
    def parse_regex(self, stream: Any) -> Any:
        pattern = stream.current().value
        if stream.peek().kind == token.TOKEN_RE_FLAGS:
            stream.next()
            pattern = f"(?{stream.next().value.replace('a', '')}:{pattern})"
        compiled: Any = compile_pattern(pattern)
        return _Regex(value=compiled)

    def parse_query(self, stream: Any) -> list[Any]:
        return [
            (_Descent if isinstance(each, segments.JSONPathRecursiveDescentSegment) else _Segment)(
                env=self.env, token=each.token, selectors=each.selectors
            )
            for each in super().parse_query(stream)
        ]


class _Match(function_extensions.Match):
    check_cache: Any = staticmethod(compile_pattern)


class _Search(function_extensions.Search):
    check_cache: Any = staticmethod(compile_pattern)


class _OfOneValue(function_extensions.FilterFunction):
    arg_types = [function_extensions.ExpressionType.VALUE]  # noqa: RUF012
    return_type = function_extensions.ExpressionType.VALUE


class _Number(_OfOneValue):
    """`number(value)`: a number, or the one that a string spells."""

    def __call__(self, value: object) -> object:
        if type(value) is str and (number := as_number(value)) is not None:
            return int(number) if number == int(number) else float(number)
        return value if type(value) in (int, float) else filter.UNDEFINED


class _Size(_OfOneValue):
    """`size(value)`: the items of an array, the bytes of a string, or those of other values as JSON."""

    def __call__(self, value: object) -> object:
        if type(value) is list:
            return len(value)
        if type(value) is str:
            return len(value.encode(errors="replace"))
        if type(value) is float and value.is_integer():
            value = int(value)
        return (
            len(msgspec.json.encode(value)) if type(value) in (int, float, bool, dict) else filter.UNDEFINED
        )


class _TargetsPattern(filter.FilterExpression):
    """A pattern that is read from the document. Nothing is known of what it costs to compile or to keep."""

    def evaluate(self, context: Any) -> Any:
        spend(math.inf)
        return self.expression.evaluate(context)


class _Environment(jsonpath.JSONPathEnvironment):
    parser_class = _Parser

    def setup_function_extensions(self) -> None:
        super().setup_function_extensions()
        self.function_extensions.update(match=_Match(), search=_Search(), number=_Number(), size=_Size())

    def validate_function_extension_signature(self, token: Any, args: list[Any]) -> list[Any]:
        args = super().validate_function_extension_signature(token, args)
        if token.value in ("match", "search") and not isinstance(args[1], filter.StringLiteral):
            return [args[0], _TargetsPattern(args[1])]
        return args

    def is_truthy(self, obj: object) -> bool:
        spend()  # A filter ends here for each value, also for those that it turns down.
        return super().is_truthy(obj)


ENVIRONMENT = _Environment()


def plain_steps(query: Any) -> tuple[str | int, ...] | None:
    """The names and indexes of a compiled path that has nothing else, such as `$.a.b[0]`."""
    if not isinstance(query, jsonpath.JSONPath) or query.pseudo_root or not query.singular_query():
        return None
    steps: list[Any] = [segment.selectors[0] for segment in query.segments]
    return tuple(step.name if isinstance(step, selectors.NameSelector) else step.index for step in steps)
