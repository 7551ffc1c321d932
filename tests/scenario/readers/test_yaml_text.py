"""Anchors, merges, line numbers and limits of the YAML reader."""

from pathlib import Path

import pytest
from ruamel.yaml import YAML

import vecsim
from vecsim.scenario.readers.yaml_text import MAX_DEPTH, read_document, read_value

ANCHORED_TEXT = """\
base: &base {x: 1, y: [1, 2]}
name: &name key
copy: *base
merged:
  <<: [*base, {x: 7, z: 3}]
  y: 5
*name : 4
list:
  - &base redefined
  - *base
"""


def read_text(text):
    Path("input.yaml").write_text(text)
    return read_document(Path("input.yaml"))


@pytest.mark.filterwarnings("ignore::ruamel.yaml.error.ReusedAnchorWarning")
def test_anchors_and_merges_match_the_library_loader():
    assert read_text(ANCHORED_TEXT).data == YAML(typ="safe", pure=True).load(ANCHORED_TEXT)


def test_alias_is_a_copy_with_its_own_line():
    document = read_text(ANCHORED_TEXT)
    assert document.data["copy"]["y"] is not document.data["base"]["y"]
    paths = ("base", "y", 1), ("copy", "y", 1), ("merged", "y"), ("key",), ("list", 1)
    assert [document.lines[keys] for keys in paths] == [1, 3, 6, 7, 10]


def test_empty_documents_are_skipped():
    assert read_text("---\n---\na: 1\n---\n").data == {"a": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\n---\nb: 2\n", ":3: a second document"),
        ("a: &a [1,\n  *a]\n", r":2: a\.1: \*a has no finished anchor"),
        ("a: *b\n", r":1: a: \*b has no finished anchor"),
        ("a:\n  [b]: 1\n", ":2: a: a key here is not a name"),
        ("a: &a [1]\n*a : 2\n", ":2: a key here is not a name"),
        ("? " * 2000, ":1: a key here is not a name"),
        ("a:\n  <<: 1\n", ":2: a: `<<` can only merge mappings"),
        ("```yaml\na: 1\n```\n", ":1: not valid YAML.*Markdown code fence"),
        ("a: ! 1\n", ":1: a: the tag ! is not allowed"),
        (f"a: &a {'[' * 10}{']' * 10}\nb: {'[' * 10}*a{']' * 10}\n", ":2: b: nesting is over the limit"),
        (
            "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)),
            r":\d+: a\d+.*over the limit",
        ),
    ],
    ids=range(11),
)
def test_invalid_text_reports_line_and_keys(text, message):
    with pytest.raises(vecsim.InputError, match=rf"^input\.yaml{message}"):
        read_text(text)


def test_depth_limit_is_inclusive():
    assert read_value(f"{'[' * MAX_DEPTH}1{']' * MAX_DEPTH}", "--set")
    with pytest.raises(vecsim.InputError, match=r"^--set:1: 0: nesting"):
        read_value(f"{'[' * (MAX_DEPTH + 1)}1{']' * (MAX_DEPTH + 1)}", "--set")
