"""Constraints on a node's labels, written as Kubernetes label selectors."""

import re
from typing import NamedTuple

from makeway_protocol.errors import Invalid, shown

_WORD = r"[^\s!=(),<>]+"  # or "memory>=40" would ask for a label called "memory>"
_VALUE = r"[^!=(),]*"
_EXISTS = re.compile(rf"(!?)\s*({_WORD})")
_EQUALS = re.compile(rf"({_WORD})\s*(==?|!=)({_VALUE})")
_AMONG = re.compile(rf"({_WORD})\s+(in|notin)\s*\(([^!=()]*)\)")


class Selector(NamedTuple):
    """Whether label `key` has one of `values` (any value, if None), or with `negated` the opposite."""

    text: str
    key: str
    values: tuple[str, ...] | None
    negated: bool


def parse_selector(text: str, field: str = "constraints") -> Selector:
    bare = text.strip()
    if match := _EXISTS.fullmatch(bare):
        return Selector(text, match[2], None, bool(match[1]))
    if match := _EQUALS.fullmatch(bare):
        return Selector(text, match[1], (match[3].strip(),), match[2] == "!=")
    if (match := _AMONG.fullmatch(bare)) and match[3].strip():
        return Selector(text, match[1], tuple(value.strip() for value in match[3].split(",")), match[2] == "notin")
    expected = 'one selector, such as "zone=a", "zone!=a", "model in (A10,T4)", "ssd" or "!spot"'
    raise Invalid(f"{field} has {shown(text)}: expected {expected}", {"field": field})
