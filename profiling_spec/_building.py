"""Options from a profile that has been read and found valid."""

from typing import Any

from profiling_spec import options
from profiling_spec._reading import Reading, limit_of, nanoseconds
from profiling_spec._schema import key_schemas, kind_of
from profiling_spec.filters import CaptureFilter


def build(reading: Reading) -> options.ProfileOptions:
    profile = reading.profile
    return options.ProfileOptions(
        name=profile.get("name", ""),
        data_families=profile.get("data_families", ()),
        flags=profile.get("flags", ()),
        backends=profile.get("backends", options.DEFAULT_BACKENDS),
        backends_named="backends" in profile,
        capture_filter=CaptureFilter(**_fields(profile, "capture_filter")),
        counter_sets=profile.get("counter_sets", ()),
        sampling=options.Sampling(**_fields(profile, "sampling")),
        tracing=options.Tracing(**_fields(profile, "tracing")),
        memory=options.Memory(**_fields(profile, "memory")),
        metrics=options.Metrics(**_fields(profile, "metrics")),
        runs=options.Runs(**_fields(profile, "runs")),
        processes=options.Processes(**_fields(profile, "processes")),
        output=options.Output(**_fields(profile, "output")),
        budgets=[_budget(budget) for budget in profile.get("budgets", ())],
        plugins=profile.get("plugins", {}),
    )._stamped(reading.origins, validated=True)


def _fields(profile: dict[str, Any], section: str) -> dict[str, Any]:
    """A section's values under the names of their fields, which end in their unit."""
    fields = {}
    for name, value in profile.get(section, {}).items():
        kind = kind_of(key_schemas()[f"{section}.{name}"])
        if kind == "duration":
            fields[f"{name}_ns"] = nanoseconds(value)
        else:
            fields[f"{name.removesuffix('_bytes')}_bytes" if kind == "size" else name] = value
    return fields


def _budget(budget: dict[str, Any]) -> options.Budget:
    limit = limit_of(budget["max"])
    assert limit is not None
    unit = options.METRIC_UNITS.get(budget.get("metric", "wall"), limit[1])
    fields: dict[str, Any] = budget | {"max": limit[0], "unit": unit}
    return options.Budget(**fields)
