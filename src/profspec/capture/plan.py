"""Decides, before anything starts, which producer serves which selection; or refuses, naming every problem."""

from collections.abc import Iterator, Mapping
from typing import Any

from profiling_spec.errors import Problem, UnsupportedSelectionError
from profiling_spec.families import COUNTED, FILTERED, DataFamily, family_names
from profiling_spec.options import ProfileOptions
from profiling_spec.producer import Assignment, Backend, Producer
from profiling_spec.suggest import nearest
from profiling_spec.values import evolve, field, frozen
from profspec.capture.interpreter import why_no_capture
from profspec.capture.registry import BrokenBackendError, backend_names, load_backend
from profspec.capture.selection import SEE_BACKENDS, Selected, check_plugins, select_backends

_NONE = DataFamily(0)
_REFER_TO_CODE = (
    DataFamily.HOST_EXECUTION_EVENTS
    | DataFamily.DISPATCH_EVENTS
    | DataFamily.COUNTER_SAMPLES
    | DataFamily.EXECUTABLE_TRACES
    | DataFamily.MEMORY_EVENTS
    | DataFamily.STACK_SAMPLES
)
_SWITCHES = {"tracing.python_calls": DataFamily.HOST_EXECUTION_EVENTS}
"""The settings that select something by themselves, and the family that each brings."""
_HOST_BACKEND = "cpu"


@frozen
class Step:
    backend: str
    producer: Producer
    assignment: Assignment


@frozen
class Plan:
    options: ProfileOptions
    families: DataFamily = _NONE
    """All that are captured, the implied ones included."""
    implied: Mapping[str, str] = field(factory=dict)
    """For the name of each family that the profile does not list, why it was added."""
    steps: tuple[Step, ...] = ()
    _description: dict[str, Any] = field(factory=dict, init=False, eq=False, repr=False)

    @property
    def description(self) -> Mapping[str, Any]:
        """The profile and the plan, as a bundle begins with them."""
        if not self._description:
            self._description.update(profile=self.options.to_mapping(), plan=self.to_json())
        return self._description

    def to_json(self) -> dict[str, Any]:
        return {
            "families": list(family_names(self.families)),
            "implied": dict(self.implied),
            "producers": [
                {
                    "backend": step.backend,
                    "producer": step.producer.name,
                    "families": list(family_names(step.assignment.families)),
                }
                for step in self.steps
            ],
        }


@frozen
class _Need:
    """A family that must be served, and the part of the profile that asks for it."""

    family: DataFamily
    key: str
    value: str
    implied_by: str = ""
    backend: str | None = None
    """The one backend that must serve it. None means every backend that offers it, and at least one."""


_MOST_KEPT = 16
_kept: dict[int, tuple[object, Plan]] = {}
"""By the id of its options, a recent plan and all else that it was made from. Equal options may differ in origins."""


def offered_families(backend: Backend) -> DataFamily:
    families = _NONE
    for producer in backend.producers:
        families |= producer.capabilities.families
    return families


def make_plan(
    options: ProfileOptions, command: tuple[str, ...] | None = None, *, work_callbacks: bool = False
) -> Plan:
    """Assign every selection, or raise `UnsupportedSelectionError`.

    `command` is the program that the launcher is about to start. Wrong settings for a plugin raise
    `InvalidProfileError`.
    """
    if options.selects_nothing and not work_callbacks:
        return Plan(options)
    if reason := why_no_capture():
        problem = Problem("", reason, "reading bundles works here; capture on another interpreter")
        raise UnsupportedSelectionError([problem], options.name)

    selected, problems = select_backends(options)
    check_plugins(options, selected)
    offers = [producer.capabilities for item in selected for producer in item.backend.producers]
    inputs = command, work_callbacks, selected, offers
    kept_inputs, plan = _kept.get(id(options), (None, None))
    if plan is None or inputs != kept_inputs:
        plan, unmet = _assign(options, command, selected, work_callbacks)
        problems += unmet
    # What the machine can do may have changed since, so a kept plan's producers are asked too.
    for step in plan.steps:
        problems += _refusals(step)
    if not plan.steps and not problems:
        problems.append(Problem("flags", "no selected backend has anything to capture", SEE_BACKENDS))
    if problems:
        located = (evolve(each, origin=each.origin or _origin(options, each)) for each in problems)
        raise UnsupportedSelectionError(dict.fromkeys(located), options.name)
    if len(_kept) >= _MOST_KEPT:
        _kept.clear()
    _kept[id(options)] = inputs, plan
    return plan


def _assign(
    options: ProfileOptions, command: tuple[str, ...] | None, selected: list[Selected], work_callbacks: bool
) -> tuple[Plan, list[Problem]]:
    """The part of planning that depends only on what is asked and what is offered."""
    needs = list(_needs(options, selected, work_callbacks))
    needs += _metadata_needs(options, selected, needs)
    backends = {item.name: item.backend for item in selected}
    steps = [
        Step(name, producer, Assignment(options, families, command))
        for name, backend in backends.items()
        for producer in backend.producers
        if (families := _share(options, producer, _wanted_of(name, needs)))
    ]
    problems = list(_unserved_families(needs, steps, backends))
    problems += _unserved_switches(options, steps)
    problems += _unserved_counters(options, steps, backends)
    problems += _unsatisfiable_predicates(options, steps)
    problems += _idle_backends(options, selected, needs)

    implied: dict[str, str] = {}
    families = _NONE
    for need in needs:
        families |= need.family
        if need.family not in options.data_families:
            implied.setdefault(_name(need.family), need.implied_by)
    return Plan(options, families, implied, tuple(steps)), problems


def _name(family: DataFamily) -> str:
    return ", ".join(family_names(family))


def _needs(options: ProfileOptions, selected: list[Selected], work_callbacks: bool) -> Iterator[_Need]:
    for family in options.data_families:
        yield _Need(family, "data_families", _name(family))
    if options.requests_counter_samples:
        yield _Need(DataFamily.HOST_EXECUTION_EVENTS, "data_families", "counter_samples", "counter_samples")
    for key, family in _SWITCHES.items():
        if _is_on(options, key):
            yield _Need(family, key, "true", key)
    if work_callbacks:
        yield _Need(DataFamily.QUEUE_EVENTS, "work_callbacks", "", "work_callbacks")
    if options.requests_lightweight_statistics:
        for item in selected:
            for family in item.backend.lightweight_families:
                yield _Need(family, "flags", "lightweight_statistics", "lightweight_statistics", item.name)


def _metadata_needs(options: ProfileOptions, selected: list[Selected], needs: list[_Need]) -> list[_Need]:
    """A backend describes the code that its records refer to. The host's does so for one that cannot."""
    metadata = DataFamily.EXECUTABLE_METADATA
    describers = {item.name for item in selected if metadata in offered_families(item.backend)}
    added = []
    for item in selected:
        referring = _wanted_of(item.name, needs) & offered_families(item.backend) & _REFER_TO_CODE
        describer = item.name if item.name in describers else _HOST_BACKEND
        if referring and describer in describers:
            added.append(_Need(metadata, "data_families", _name(referring), _name(referring), describer))
    return added


def _wanted_of(backend: str, needs: list[_Need]) -> DataFamily:
    wanted = _NONE
    for need in needs:
        if need.backend in (None, backend):
            wanted |= need.family
    return wanted


def _is_on(options: ProfileOptions, key: str) -> bool:
    section, *rest = key.split(".")
    value = getattr(options, section, None)
    for part in rest:
        value = value.get(part) if isinstance(value, Mapping) else getattr(value, part, None)
    return bool(value)


def _share(options: ProfileOptions, producer: Producer, wanted: DataFamily) -> DataFamily:
    """The part of `wanted` that this producer is to capture."""
    offer = producer.capabilities
    if offer.settings and not any(_is_on(options, key) for key in offer.settings):
        return _NONE
    families = offer.families & wanted
    if not any(offer.counters.intersection(each.counters) for each in options.counter_sets):
        families ^= families & COUNTED
    return families


def _unserved_families(
    needs: list[_Need], steps: list[Step], backends: dict[str, Backend]
) -> Iterator[Problem]:
    for need in needs:
        serving = {step.backend for step in steps if need.family in step.assignment.families}
        if need.backend in serving or (serving and need.backend is None):
            continue
        family = _name(need.family)
        offering = [
            producer
            for name, backend in backends.items()
            for producer in backend.producers
            if need.backend in (None, name) and need.family in producer.capabilities.families
        ]
        if offering and need.family in COUNTED:
            continue  # It is the counters that are missing, and each is named.
        if offering:
            switches = sorted({key for producer in offering for key in producer.capabilities.settings})
            reason, remedy = f"{family} needs a setting that is off", f"turn on {' or '.join(switches)}"
        elif need.backend:
            reason, remedy = f"{need.backend}: does not offer {family}", "list the families that you need"
        else:
            reason = f"no selected backend ({', '.join(backends) or 'none is present'}) offers {family}"
            others = " or ".join(_backends_offering(need.family))
            remedy = f"it needs {others} in `backends`" if others else SEE_BACKENDS
        yield Problem(need.key, reason, remedy, value=need.value)


def _backends_offering(family: DataFamily) -> Iterator[str]:
    """Imports every backend, so it is only for a plan that has already failed."""
    for name in backend_names():
        try:
            backend = load_backend(name)
        except BrokenBackendError:
            continue
        if backend and family in offered_families(backend):
            yield name


def _unserved_switches(options: ProfileOptions, steps: list[Step]) -> Iterator[Problem]:
    for key in _SWITCHES:
        if _is_on(options, key) and not any(key in step.producer.capabilities.settings for step in steps):
            yield Problem(key, "no selected backend can do this", SEE_BACKENDS, value="true")


def _unserved_counters(
    options: ProfileOptions, steps: list[Step], backends: dict[str, Backend]
) -> Iterator[Problem]:
    producers = [producer for backend in backends.values() for producer in backend.producers]
    known = sorted({counter for producer in producers for counter in producer.capabilities.counters})
    for set_index, counter_set in enumerate(options.counter_sets):
        for index, counter in enumerate(counter_set.counters):
            missing = options.data_families & COUNTED
            for step in steps:
                if counter in step.producer.capabilities.counters:
                    missing ^= missing & step.assignment.families
            if not missing:
                continue
            reason, remedy = "no selected backend offers this counter", "see `profspec list counters`"
            if counter in known:
                reason += f" for {_name(missing)}"
            elif near := nearest(counter, known):
                remedy = f"did you mean {' or '.join(near)}?"
            yield Problem(f"counter_sets[{set_index}].counters[{index}]", reason, remedy, value=counter)


def _unsatisfiable_predicates(options: ProfileOptions, steps: list[Step]) -> Iterator[Problem]:
    active = options.capture_filter.active_predicates
    offers = [step.producer.capabilities.predicates for step in steps if step.assignment.families & FILTERED]
    hopeless = [name for name in active if not any(name in offer for offer in offers)]
    for name in hopeless:
        if offers:
            reason = "no planned producer has ops that could match this"
            remedy = "remove it, or select a backend whose ops have this property"
        else:
            reason = "the filter selects ops, and no planned producer records any"
            remedy = f"remove it, or select one of {_name(FILTERED)}"
        value = str(getattr(options.capture_filter, name))
        yield Problem(f"capture_filter.{name}", reason, remedy, value=value)
    if active and not hopeless and not any(offer.issuperset(active) for offer in offers):
        reason = f"no planned producer has ops that could match all of {', '.join(active)}"
        yield Problem("capture_filter", reason, "remove one of them")


def _idle_backends(
    options: ProfileOptions, selected: list[Selected], needs: list[_Need]
) -> Iterator[Problem]:
    if not options.backends_named:
        return
    for position in sorted({item.position for item in selected}):
        members = [item for item in selected if item.position == position]
        wanted = [(item.backend, _wanted_of(item.name, needs)) for item in members]
        if not any(
            _share(options, each, families) for backend, families in wanted for each in backend.producers
        ):
            offers = "\n".join(
                f"{item.name} offers {_name(offered_families(item.backend))}" for item in members
            )
            reason = f"this backend would serve nothing that is selected\n{offers}"
            remedy = "remove it, or select what it offers"
            yield Problem(f"backends[{position}]", reason, remedy, value=options.backends[position])


def _refusals(step: Step) -> list[Problem]:
    try:
        problems = list(step.producer.refusals(step.assignment))
    except Exception as error:
        reason = f"its producer {step.producer.name} failed: {type(error).__name__}: {error}"
        problems = [Problem("backends", reason, "repair or remove its package", value=step.backend)]
    label = f"{step.backend}: "
    return [evolve(each, reason=label + each.reason.removeprefix(label)) for each in problems]


def _origin(options: ProfileOptions, problem: Problem) -> str:
    if problem.key in ("", "work_callbacks"):
        return ""
    by_name = problem.key in ("data_families", "flags") and problem.value
    return options.origin(f"{problem.key}.{problem.value}" if by_name else problem.key)
