"""The contract's values are made without attrs, which is the judge of how they should behave."""

import copy
import inspect
import pickle
import typing
import weakref

import attrs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from profiling_spec import Problem, ProfileOptions, load, values


def parcel_class(maker):
    @maker.frozen
    class Box:
        width: int
        labels: tuple = maker.field(default=(), converter=tuple)

    @maker.frozen
    class Parcel(Box):
        area: int = maker.field()
        notes: dict = maker.field(factory=dict, hash=False, kw_only=True)
        _seen: bool = maker.field(default=False, init=False, eq=False, repr=False)

        @area.default
        def _square(self):
            return self.width**2

        def __attrs_post_init__(self):
            object.__setattr__(self, "_seen", self.area > 1)

    return Parcel


OURS, THEIRS = parcel_class(values), parcel_class(attrs)
_small = st.integers(0, 2)
_labels = st.lists(_small, max_size=1)
_keywords = st.fixed_dictionaries(
    {},
    optional={"labels": _labels, "area": _small, "notes": st.dictionaries(_small, _small, max_size=1)},
)


@given(_small, _keywords, _small, _keywords)
def test_values_are_made_shown_compared_and_evolved_as_attrs_does_it(width, keywords, other_width, changes):
    def observed(cls, evolve):
        one, other = cls(width, **keywords), cls(other_width, **changes)
        evolved = evolve(one, **changes)
        return (
            repr(one),
            attrs.asdict(one),
            one == other,
            one != other,
            hash(one) == hash(other),
            repr(evolved),
        )

    assert observed(OURS, values.evolve) == observed(OURS, attrs.evolve) == observed(THEIRS, attrs.evolve)


@pytest.mark.parametrize(("given", "named"), [((), {}), ((1, (), 2, {}), {}), ((1,), {"seen": True})])
def test_a_wrong_call_is_refused_in_the_same_words(given, named):
    with pytest.raises(TypeError) as ours:
        OURS(*given, **named)
    with pytest.raises(TypeError) as theirs:
        THEIRS(*given, **named)
    assert str(ours.value) == str(theirs.value)


def test_the_class_describes_itself_as_attrs_would():
    def described(cls):
        fields = [
            (f.name, f.alias, f.type, f.init, f.eq, f.hash, f.repr, f.kw_only) for f in attrs.fields(cls)
        ]
        parameters = [(each.name, each.kind) for each in inspect.signature(cls).parameters.values()]
        hints, notes = typing.get_type_hints(cls.__init__), attrs.fields(cls).notes.default.factory()
        return fields, parameters, hints, notes, cls.__match_args__, hasattr(cls(1), "__dict__")

    assert described(OURS) == described(THEIRS)


def test_options_are_frozen_and_survive_copying():
    options = load("service", env=False)
    for twin in (pickle.loads(pickle.dumps(options)), copy.deepcopy(options), copy.copy(options)):
        assert twin == options and twin.origin("sampling.rate_hz") == options.origin("sampling.rate_hz")
    assert weakref.ref(options)() is options and options != ProfileOptions()
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        del options.name


@pytest.mark.parametrize("extend", [attrs.frozen, attrs.define])
def test_attrs_can_extend_a_value(extend):
    fresh = parcel_class(values)
    assert (
        extend(type("Wide", (fresh,), {"__annotations__": {"depth": int}, "depth": 0}))(3, depth=2).area == 9
    )

    @extend
    class Graded(Problem):
        grade: int = 0

    graded = attrs.evolve(Graded("key", "reason", grade=2), remedy="remedy")
    assert attrs.astuple(graded) == ("key", "reason", "remedy", "", "", 2)
