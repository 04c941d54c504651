"""Decides, before anything starts, which producer serves which selection; or refuses, naming every problem."""

from collections.abc import Mapping
from typing import Any

from profiling_spec.errors import Problem, UnsupportedSelectionError
from profiling_spec.families import DataFamily, family_names
from profiling_spec.options import ProfileOptions
from profiling_spec.producer import Assignment, Producer
from profiling_spec.values import evolve, field, frozen
from profspec.capture.interpreter import why_no_capture
from profspec.capture.needs import NO_FAMILIES, listed, needs_of, share_of, wanted_of
from profspec.capture.selection import SEE_BACKENDS, Selected, check_plugins, select_backends
from profspec.capture.unmet import unmet


@frozen
class Step:
    backend: str
    producer: Producer
    assignment: Assignment


@frozen
class Plan:
    options: ProfileOptions
    families: DataFamily = NO_FAMILIES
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


_MOST_KEPT = 16
_kept: dict[int, tuple[object, Plan]] = {}
"""By the id of its options, a recent plan and all else that it was made from. Equal options may differ in origins."""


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
        plan, shortfalls = _assign(options, command, selected, work_callbacks)
        problems += shortfalls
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
    needs = needs_of(options, selected, work_callbacks)
    backends = {item.name: item.backend for item in selected}
    steps = [
        Step(name, producer, Assignment(options, families, command))
        for name, backend in backends.items()
        for producer in backend.producers
        if (families := share_of(options, producer, wanted_of(name, needs)))
    ]
    implied: dict[str, str] = {}
    families = NO_FAMILIES
    for need in needs:
        families |= need.family
        if need.family not in options.data_families:
            implied.setdefault(listed(need.family), need.implied_by)
    return Plan(options, families, implied, tuple(steps)), list(unmet(options, selected, needs, steps))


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
