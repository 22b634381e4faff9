import pytest

from makeway_protocol.errors import Invalid
from makeway_protocol.requests import Ask, PutNode
from makeway_protocol.selectors import parse_selector
from makeway_protocol.validation import convert

JOB = {"job": "j", "tasks": [{}]}


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        (Ask, JOB | {"job": ""}, "job is '': expected a string that is not empty"),
        (Ask, JOB | {"job": "train "}, "job is 'train ': expected text without control characters, and with no space"),
        (Ask, JOB | {"job": " "}, "no space at either end"),
        (Ask, JOB | {"tasks": []}, "tasks is []: expected a list that is not empty"),
        (Ask, JOB | {"resources": {"gpu": 1}}, "unknown key 'resources'; it belongs under tasks"),
        (Ask, JOB | {"prioity": 1}, "did you mean 'priority'"),
        (Ask, JOB | {"tasks": [{"ports": {"a": 1, "b": 70000}}]}, "tasks[0].ports.b is 70000: expected a whole number"),
        (PutNode, {"node": "n", "resources": {"cpu": [1]}}, "resources.cpu is [1]: expected a number or a string"),
        (PutNode, {"node": "n", "labels": {"a.b": 1}}, "labels.'a.b' is 1: expected a string"),
        (PutNode, {"node": "n", "labels": {1: "a"}}, "labels is {1: 'a'}: expected each key to be a string"),
        (PutNode, {"node": "n", "unhealthy": {"gpu": [0, -1]}}, "unhealthy.gpu[1] is -1: expected a whole number"),
    ],
)
def test_a_refusal_names_the_field_the_value_and_what_was_expected(kind, data, message):
    with pytest.raises(Invalid) as refusal:
        convert(data, kind)
    assert message in refusal.value.message


def test_a_name_may_have_spaces_inside():
    assert convert(JOB | {"job": "big run"}, Ask).job == "big run"


@pytest.mark.parametrize("text", ["memory>40", "memory>=40", "memory <= 40"])
def test_a_comparison_is_not_taken_for_a_label(text):
    with pytest.raises(Invalid, match="expected one selector"):
        parse_selector(text)
