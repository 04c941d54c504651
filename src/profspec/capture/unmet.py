"""Names each part of a profile that the planned producers leave unserved, and what to do about it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from profiling_spec.errors import Problem
from profiling_spec.families import COUNTED, FILTERED, DataFamily
from profiling_spec.options import ProfileOptions
from profiling_spec.producer import Backend
from profiling_spec.suggest import nearest
from profspec.capture.needs import (
    SWITCHES,
    Need,
    is_on,
    listed,
    offered_families,
    share_of,
    wanted_of,
)
from profspec.capture.registry import BrokenBackendError, backend_names, load_backend
from profspec.capture.selection import SEE_BACKENDS, Selected

if TYPE_CHECKING:
    from profspec.capture.plan import Step


def unmet(
    options: ProfileOptions, selected: list[Selected], needs: list[Need], steps: "list[Step]"
) -> Iterator[Problem]:
    backends = {item.name: item.backend for item in selected}
    yield from _unserved_families(needs, steps, backends)
    yield from _unserved_switches(options, steps)
    yield from _unserved_counters(options, steps, backends)
    yield from _unsatisfiable_predicates(options, steps)
    yield from _idle_backends(options, selected, needs)


def _unserved_families(
    needs: list[Need], steps: "list[Step]", backends: dict[str, Backend]
) -> Iterator[Problem]:
    for need in needs:
        serving = {step.backend for step in steps if need.family in step.assignment.families}
        if need.backend in serving or (serving and need.backend is None):
            continue
        family = listed(need.family)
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


def _unserved_switches(options: ProfileOptions, steps: "list[Step]") -> Iterator[Problem]:
    for key in SWITCHES:
        if is_on(options, key) and not any(key in step.producer.capabilities.settings for step in steps):
            yield Problem(key, "no selected backend can do this", SEE_BACKENDS, value="true")


def _unserved_counters(
    options: ProfileOptions, steps: "list[Step]", backends: dict[str, Backend]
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
                reason += f" for {listed(missing)}"
            elif near := nearest(counter, known):
                remedy = f"did you mean {' or '.join(near)}?"
            yield Problem(f"counter_sets[{set_index}].counters[{index}]", reason, remedy, value=counter)


def _unsatisfiable_predicates(options: ProfileOptions, steps: "list[Step]") -> Iterator[Problem]:
    active = options.capture_filter.active_predicates
    offers = [step.producer.capabilities.predicates for step in steps if step.assignment.families & FILTERED]
    hopeless = [name for name in active if not any(name in offer for offer in offers)]
    for name in hopeless:
        if offers:
            reason = "no planned producer has ops that could match this"
            remedy = "remove it, or select a backend whose ops have this property"
        else:
            reason = "the filter selects ops, and no planned producer records any"
            remedy = f"remove it, or select one of {listed(FILTERED)}"
        value = str(getattr(options.capture_filter, name))
        yield Problem(f"capture_filter.{name}", reason, remedy, value=value)
    if active and not hopeless and not any(offer.issuperset(active) for offer in offers):
        reason = f"no planned producer has ops that could match all of {', '.join(active)}"
        yield Problem("capture_filter", reason, "remove one of them")


def _idle_backends(options: ProfileOptions, selected: list[Selected], needs: list[Need]) -> Iterator[Problem]:
    if not options.backends_named:
        return
    for position in sorted({item.position for item in selected}):
        members = [item for item in selected if item.position == position]
        wanted = [(item.backend, wanted_of(item.name, needs)) for item in members]
        if not any(
            share_of(options, each, families) for backend, families in wanted for each in backend.producers
        ):
            offers = "\n".join(
                f"{item.name} offers {listed(offered_families(item.backend))}" for item in members
            )
            reason = f"this backend would serve nothing that is selected\n{offers}"
            remedy = "remove it, or select what it offers"
            yield Problem(f"backends[{position}]", reason, remedy, value=options.backends[position])
