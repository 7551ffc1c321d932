"""Reading and writing YAML 1.2 as plain data, within limits. Keys are always text, and tags are refused."""

import io
import re
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.events import AliasEvent, CollectionStartEvent
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.parser import Parser
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.resolver import BaseResolver

from vecsim.core.errors import InputError
from vecsim.core.fields import Keys
from vecsim.core.numerals import parse_numeral, strip_numerals
from vecsim.core.units import NUMBER
from vecsim.scenario.document import Document

type YamlScalar = bool | int | float | str | None
type YamlValue = YamlScalar | list[YamlValue] | dict[str, YamlValue]

MAX_FILE_BYTES = 2**19
MAX_DEPTH = 16
MAX_VALUES = 60_000  # keys and values, with aliases expanded

_KEYWORDS = {"": None, "~": None, "null": None, "true": True, "false": False}


def read_document(path: Path) -> Document:
    """Read a YAML file that holds one mapping, with the line of each key.

    Raises:
        InputError: The file is unreadable, empty, not YAML, or over a limit.
    """
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        fix = "Name a scenario file" if path.is_dir() else "Check the path, or make an example with `vecsim init urban`"
        raise InputError(f"{path}: {'this is a directory' if path.is_dir() else error.strerror}. {fix}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(f"{path}: the file is over the limit of {MAX_FILE_BYTES // 1024} KiB. Is it a scenario?")
    data, lines = _parse_yaml(content, str(path))
    if not isinstance(data, dict) or not data:
        problem = "is empty" if data in (None, {}) else "does not hold `key: value` lines"
        raise InputError(f"{path}:1: the file {problem}. Start from an example, with `vecsim init urban`.")
    return Document(data, path, lines, {}, path.absolute().parent)


def read_value(text: str, origin: str) -> Any:
    """Parse one value from the command line. An InputError starts with `origin`, such as the option's name."""
    return _parse_yaml(text, origin)[0]


def write_yaml(data: dict[str, Any]) -> str:
    """Return YAML text that reads back as `data`, with its keys in the same order."""
    yaml = YAML(typ="safe", pure=True)
    yaml.Representer = _Representer
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.default_flow_style, yaml.width = None, 120
    yaml.dump(strip_numerals(data), text := io.StringIO())
    return text.getvalue()


class _Representer(SafeRepresenter):
    def represent_text(self, text: str) -> ScalarNode:
        """Quote any string that `_resolve_scalar` would read as another type."""
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if _resolve_scalar(text) == text else "'")


_Representer.add_representer(str, _Representer.represent_text)


class _NodeError(Exception):
    """Valid YAML that a scenario does not allow. The message lacks only the file's name."""

    def __init__(self, line: int, keys: Keys, problem: str) -> None:
        super().__init__(": ".join(filter(None, [str(line), ".".join(map(str, keys)), problem])))


class _Alias(NamedTuple):
    """An alias with its own line. ruamel returns the anchored node itself, which has the anchor's line."""

    target: Node
    line: int


def _parse_yaml(content: bytes | str, origin: str) -> tuple[YamlValue, dict[Keys, int]]:
    """Return the only non-empty document of `content`, and the line of each key path."""
    yaml = YAML(typ="safe", pure=True)  # the C parser crashes on deep nesting
    yaml.Composer = _LimitedComposer  # type: ignore[assignment]
    constructor, data = _Constructor(), None
    try:
        for root in yaml.compose_all(content):
            if (value := constructor.construct_value(root, ())) is not None:
                if data is not None:
                    raise _NodeError(_get_line(root), (), "a second document starts here. Keep one scenario in a file.")
                data = value
    except _NodeError as error:
        raise InputError(f"{origin}:{error}") from None
    except MarkedYAMLError as error:
        line = (error.problem_mark or error.context_mark).line + 1
        context = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        fix = "Indent with spaces, not tabs" if "'\\t'" in error.problem else "Check indents, colons and brackets"
        if "'`'" in error.problem:
            fix = "Remove the Markdown code fence, or quote the value"
        if isinstance(content, bytes) and ":\N{NO-BREAK SPACE}".encode() in content:
            fix = "A no-break space follows a colon: retype it as a plain space"
        raise InputError(f"{origin}:{line}: not valid YAML: {error.problem}{context}. {fix}.") from None
    except (YAMLError, AssertionError, ValueError, OverflowError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{origin}: not YAML text: {cause}. Save it as plain UTF-8.") from None
    return data, constructor.lines


class _LimitedComposer(Composer):
    """ruamel's composer, stopped at the first tag, recursive alias or node over a limit."""

    resolver = BaseResolver()  # skips ruamel's implicit typing, as `_resolve_scalar` decides the types

    def __init__(self, loader: YAML) -> None:
        super().__init__(loader)
        self.warn_double_anchors = False
        self._keys: Keys = ()
        self._node_count = 0

    @cached_property
    def parser(self) -> Parser:
        return self.loader.parser

    def compose_node(self, parent: Node | None, index: ScalarNode | _Alias | int | None) -> Node | _Alias:
        """Compose the next node. `index` is its key or list index in `parent`, and None if it is a key itself."""
        event, parent_keys = self.parser.peek_event(), self._keys
        line, is_key = event.start_mark.line + 1, isinstance(parent, MappingNode) and index is None
        if index is not None:
            self._keys = (*parent_keys, index if isinstance(index, int) else _get_target(index).value)
        self._node_count += 1
        _check_limits(line, self._keys, self._node_count)
        if is_alias := isinstance(event, AliasEvent):
            if (target := self.anchors.get(event.anchor)) is None or target.end_mark is None:
                problem = f"*{event.anchor} has no finished anchor above. Mark a value &{event.anchor}."
                raise _NodeError(line, self._keys, problem)
        elif event.tag:
            problem = f"the tag {event.tag} is not allowed, as a scenario is plain data. Remove it."
            raise _NodeError(line, self._keys, problem)
        if is_key and (not isinstance(target, ScalarNode) if is_alias else isinstance(event, CollectionStartEvent)):
            raise _NodeError(line, self._keys, "a key here is not a name. Write `name: value`.")
        node = super().compose_node(parent, index)
        self._keys = parent_keys
        return _Alias(node, line) if is_alias else node


class _Constructor:
    """Converts nodes to plain data. Each alias becomes a copy, and counts against the limits as one."""

    def __init__(self) -> None:
        self.lines: dict[Keys, int] = {}
        self._value_count = 0

    def construct_value(self, node: Node | _Alias, keys: Keys, alias_line: int = 0) -> YamlValue:
        """Convert the node at `keys`. Within an alias, `alias_line` replaces the lines of the anchored nodes."""
        line = alias_line or _get_line(node)
        if isinstance(node, _Alias):
            return self.construct_value(node.target, keys, line)
        self.lines.setdefault(keys, line)
        self._value_count += 1
        _check_limits(line, keys, self._value_count)
        if isinstance(node, ScalarNode):
            return node.value if node.style else _resolve_scalar(node.value)
        if isinstance(node, SequenceNode):
            return [self.construct_value(item, (*keys, index), alias_line) for index, item in enumerate(node.value)]
        return self._construct_mapping(node, keys, alias_line)

    def _construct_mapping(self, node: Node, keys: Keys, alias_line: int) -> dict[str, YamlValue]:
        explicit: dict[str, YamlValue] = {}
        merged: dict[str, YamlValue] = {}
        for key_node, value_node in node.value:
            key, line = _get_target(key_node).value, alias_line or _get_line(key_node)
            if key in explicit:
                is_decimal_comma = key[:1].isdigit() and explicit[key] is None
                hint = " Write decimals with a point, not a comma." if is_decimal_comma else ""
                problem = f"this key is repeated from line {self.lines[*keys, key]}. Keep one.{hint}"
                raise _NodeError(line, (*keys, key), problem)
            self.lines[*keys, key] = line
            self._value_count += 1
            value = self.construct_value(value_node, (*keys, key), alias_line)
            if key != "<<" or getattr(key_node, "style", None):
                explicit[key] = value
                continue
            for source in value if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise _NodeError(line, keys, "`<<` can only merge mappings. Point it at one.")
                merged |= {name: item for name, item in source.items() if name not in merged}
        return merged | explicit


def _get_target(node: Node | _Alias) -> Node:
    return node.target if isinstance(node, _Alias) else node


def _get_line(node: Node | _Alias) -> int:
    return node.line if isinstance(node, _Alias) else node.start_mark.line + 1


def _check_limits(line: int, keys: Keys, value_count: int) -> None:
    if len(keys) > MAX_DEPTH:
        raise _NodeError(line, keys[:1], f"nesting is over the limit of {MAX_DEPTH} levels. Flatten it.")
    if value_count > MAX_VALUES:
        raise _NodeError(line, keys[:3], f"over the limit of {MAX_VALUES:,} values, with aliases expanded. Use fewer.")


def _resolve_scalar(text: str) -> YamlScalar:
    """Return an unquoted scalar's value by YAML 1.2's core schema. NaN and infinity stay text, to be refused later."""
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    if len(text) > 80 or not re.fullmatch(NUMBER, text):
        return text
    return parse_numeral(text)
