"""A program written against any release keeps working."""

import json
from dataclasses import make_dataclass

import pytest
from released_api import CALLS, DATA, breaches, export, exports, result_fields

RECORDS = {
    path.stem: json.loads(path.read_text(encoding="utf-8"))
    for path in sorted(DATA.glob("released_*.json"))
}


def test_every_recorded_call_is_still_made():
    assert "released_0.1.0" in RECORDS
    assert {call for record in RECORDS.values() for call in record["results"]} <= set(CALLS)


@pytest.mark.parametrize("release", RECORDS)
def test_the_exports_keep_their_signatures(release):
    assert breaches(RECORDS[release]["exports"], exports()) == []


@pytest.mark.parametrize("call", CALLS)
def test_a_result_keeps_its_fields(call):
    now = result_fields(call)
    for release, record in RECORDS.items():
        assert breaches(record["results"].get(call, {}), now, release) == []


@pytest.mark.parametrize(
    ("later", "compatible"),
    [
        (lambda a, b=1, *, c=2, posterior=3: None, True),
        (lambda a, b=1, new=0, *, c=2, newer=0, posterior=3, **rest: None, True),
        (lambda a=0, b=1, *, c=2, posterior=None: None, True),
        (lambda a, *, c=2, posterior=3: None, False),
        (lambda a, renamed=1, *, c=2, posterior=3: None, False),
        (lambda b=1, a=0, *, c=2, posterior=3: None, False),
        (lambda a, new=0, b=1, *, c=2, posterior=3: None, False),
        (lambda a, *, b=1, c=2, posterior=3: None, False),
        (lambda a, b=1, *, c=5, posterior=3: None, False),
        (lambda a, b=1, *, c=2, posterior: None, False),
        (lambda a, b=1, *, c=2, posterior=3, new: None, False),
    ],
)
def test_which_changes_to_a_signature_are_breaches(later, compatible):
    released = export(lambda a, b=1, *, c=2, posterior=3: None)
    assert (breaches(released, export(later)) == []) == compatible


def test_a_default_setting_may_gain_a_field_but_not_change_one():
    def taking(**fields):
        default = make_dataclass("Rule", list(fields))(**fields)
        return export(lambda radius=default: None)

    assert breaches(taking(level=0.9), taking(level=0.9, new=1)) == []
    assert breaches(taking(level=0.9), taking(level=0.8))


@pytest.mark.parametrize(
    ("later", "compatible"),
    [
        ({"dims": {"x": "case, radius", "new": ""}, "columns": ["x", "new", "gap"]}, True),
        ({"dims": {}, "columns": ["x", "gap"]}, False),
        ({"dims": {"x": "radius, case"}, "columns": ["x", "gap"]}, False),
        ({"dims": {"x": "case, radius"}, "columns": ["gap", "x"]}, False),
        ({"dims": {"x": "case, radius"}, "columns": ["x"]}, False),
    ],
)
def test_which_changes_to_a_result_are_breaches(later, compatible):
    released = {"dims": {"x": "case, radius"}, "columns": ["x", "gap"]}
    assert (breaches(released, later) == []) == compatible
