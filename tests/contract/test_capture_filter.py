import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profiling_spec.filters import CaptureFilter, glob_matches

texts = st.text("ab*?[]\\.\n", max_size=7)
small = st.integers(0, 2)
ops = st.fixed_dictionaries(
    {
        "name": texts,
        "command_buffer_id": small,
        "command_index": st.none() | small,
        "physical_device_ordinal": st.none() | small,
        "queue_ordinal": st.none() | small,
    }
)
predicates = st.fixed_dictionaries(
    {
        "executable_function_pattern": st.sampled_from(["*", "a*", "*?", "?"]),
        "command_buffer_id": st.integers(1, 2),
        "command_index": small,
        "physical_device_ordinal": small,
        "queue_ordinal": small,
    }
)


def by_definition(pattern, name):
    if not pattern:
        return not name
    if pattern[0] == "*":
        return any(by_definition(pattern[1:], name[cut:]) for cut in range(len(name) + 1))
    return bool(name) and pattern[0] in ("?", name[0]) and by_definition(pattern[1:], name[1:])


@given(texts, texts)
def test_glob_agrees_with_its_definition(pattern, name):
    assert glob_matches(pattern, name) == by_definition(pattern, name)


@given(st.text("ab*?", max_size=8), st.text("ab", max_size=8))
def test_glob_agrees_with_its_definition_where_matches_are_common(pattern, name):
    assert glob_matches(pattern, name) == by_definition(pattern, name)


@pytest.mark.parametrize(
    ("pattern", "name", "expected"),
    [
        ("conv*", "conv", True),
        ("conv", "conv2d", False),
        ("Conv*", "conv2d", False),
        ("x[0]", "x[0]", True),
        ("x[0]", "x0", False),
        ("a\\*", "a\\b", True),
        ("a\\*", "a*", False),
        ("a", "a\n", False),
        ("???", "\N{SNAKE}\ud800\0", True),
        ("ab*ba", "aba", False),
    ],
)
def test_only_star_and_question_mark_are_special(pattern, name, expected):
    assert glob_matches(pattern, name) is expected


def test_many_stars_do_not_backtrack():
    # A backtracking matcher would not finish.
    assert not glob_matches("*a" * 500 + "*b", "a" * 5000)
    assert glob_matches("*a" * 500 + "*b", "a" * 5000 + "b")


@given(ops)
def test_the_default_filter_matches_every_op(op):
    assert CaptureFilter().matches(**op)


@given(predicates, st.permutations([field.name for field in attrs.fields(CaptureFilter)]), ops)
def test_one_more_predicate_never_matches_more(values, order, op):
    filters = [CaptureFilter(**{key: values[key] for key in order[:count]}) for count in range(6)]
    verdicts = [each.matches(**op) for each in filters]
    assert verdicts == sorted(verdicts, reverse=True)
    assert [set(each.active_predicates) for each in filters] == [set(order[:count]) for count in range(6)]


@given(small, ops)
def test_a_direct_op_never_matches_command_index(index, op):
    assert not CaptureFilter(command_index=index).matches(
        **op | {"command_buffer_id": 0, "command_index": index}
    )
    assert CaptureFilter(command_index=index).matches(**op | {"command_buffer_id": 1, "command_index": index})


@pytest.mark.parametrize("key", ["physical_device_ordinal", "queue_ordinal"])
def test_ordinal_zero_is_a_predicate_that_an_op_without_one_fails(key):
    only_zero = CaptureFilter(**{key: 0})
    assert [only_zero.matches("x", **{key: value}) for value in (0, 1, None)] == [True, False, False]
