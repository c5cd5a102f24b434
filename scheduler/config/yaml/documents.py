"""Turns a path into YAML documents, each in farcheck's format or in openstatus's."""

from pathlib import Path
from typing import NamedTuple

from scheduler.config.problems import InvalidConfig, Problem
from scheduler.config.sources.files import Sources
from scheduler.config.yaml.section import Context, Section
from scheduler.config.yaml.tree import Map, Node, Parser, Seq

_SECTIONS = ("monitors", "defaults", "channels", "calendars", "fleet", "statusPage")
INHERIT = "inherit"
"""As a document's `defaults`, it stands for the last ones above it in its file."""


class Document(NamedTuple):
    top: Section
    openstatus: bool = False
    """Whether the top level is itself the mapping of monitors."""
    inherits: bool = False

    def section(self, name: str) -> Section | None:
        if self.openstatus:
            return self.top if name == "monitors" else None
        # A bare `monitors:` is what a file looks like when it has been cut short.
        return self.top.mapping(name, required=name == "monitors" and name in self.top.node)


def _is_monitor(key: str, node: Node) -> bool:
    if not isinstance(node, Map):
        return False
    if key in _SECTIONS or key.startswith("x-"):
        request = node.get("request")
        return isinstance(request, Map) and any(
            isinstance(request.get(name), str) for name in ("url", "host")
        )
    return "request" in node or any(isinstance(node.get(name), str) for name in ("kind", "name", "url"))


def _document(context: Context, file: str, node: Node) -> Document:
    if not isinstance(node, Map):
        raise InvalidConfig([Problem(file, 1, "", "expected a mapping with `monitors:` at the top level")])
    top = Section(context, file, node)
    if isinstance(node.get("endpoints"), Seq):
        message = "this looks like a Gatus file; convert it with `farcheck import gatus`"
        raise InvalidConfig([top.locate("endpoints", message)])
    monitors = {key for key, value in node.items() if _is_monitor(key, value)}
    openstatus = bool(monitors) and not any(key in node and key not in monitors for key in _SECTIONS)
    for key in list(node):
        if key.startswith("x-") and not (openstatus and key in monitors):
            del node[key]
        elif key in monitors and not openstatus:
            top.problem(key, "looks like a monitor; indent it under `monitors:`")
            del node[key]
    if not openstatus:
        top.allow(_SECTIONS)
    if inherits := node.get("defaults") == INHERIT:
        del node["defaults"]
    return Document(top, openstatus, inherits)


def read_documents(path: Path, context: Context, sources: Sources) -> tuple[list[Document], bool]:
    """The documents, and whether they are all there is: a file that cannot be read may define anything."""
    parser, documents, whole = Parser(context.report), [], True
    try:
        files = sources.find(path)
    except OSError as error:
        raise InvalidConfig([Problem(error.filename, 0, "", f"cannot be read: {error.strerror}")]) from None
    if not files:
        raise InvalidConfig([Problem(str(path), 0, "", "holds no .yaml or .yml file")])
    for file in files:
        try:
            if not (data := sources.read(file)).strip():
                raise InvalidConfig([Problem(str(file), 0, "", "the file is empty")])
            documents += [_document(context, str(file), node) for node in parser.parse(str(file), data)]
            continue
        except OSError as error:
            problems = [Problem(str(file), 0, "", f"cannot be read: {error.strerror}")]
        except InvalidConfig as error:
            problems = error.problems
        whole = False
        for problem in problems:
            context.report.add(problem)
    return documents, whole
