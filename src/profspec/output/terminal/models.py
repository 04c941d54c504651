"""The model view."""

from collections.abc import Iterator

from profspec.output.terminal.blocks import Block, Column, Report, Row, Table, figure, label, remarks, time
from profspec.output.text import share, size


def blocks(report: Report) -> Iterator[Block]:
    for model in report.get("models", []):
        yield from _model(model)


def _model(model: Row) -> Iterator[Block]:
    title = model["name"] or model["runtime"]
    by_run = any("run" in row for row in model["inferences"])
    rest = [time("rest p50", "rest_p50_ms"), time("rest p95", "rest_p95_ms", spare=True)]
    yield Table(
        f"{title}: {'operator time per run' if by_run else 'inferences'}",
        [
            figure("count", "count"),
            time("total", "total_ms"),
            time("first", "first_ms"),
            *rest,
            label("run", "run"),
        ],
        model["inferences"],
        note=model["runtime"] if model["name"] else "",
    )
    own = [time("self", "self_ms"), Column("share", lambda row: share(row["self_ms"], model["node_ms"]))]
    columns = [*own, figure("count", "count"), label("type", "type")]
    yield Table(f"{title}: time by operator type", columns, model["types"])
    columns = [
        *own,
        figure("count", "count"),
        time("first", "first_ms"),
        rest[0],
        label("node"),
        remarks(_about),
    ]
    yield Table(f"{title}: time by node", columns, model["nodes"])

    memory = model.get("memory", [])
    columns = [
        figure("allocated", "allocated_bytes", size),
        figure("freed", "freed_bytes", size),
        figure("+requested", "requested_step_bytes", size, spare=True),
        figure("+in use", "in_use_step_bytes", size),
        figure("+held", "held_step_bytes", size),
        figure("in use", "highest_in_use_bytes", size),
        figure("held", "highest_held_bytes", size, spare=True),
        figure("count", "count"),
        figure("shared", "shared_count"),
        label("node"),
    ]
    note = "+ is the largest step" if any("highest_in_use_bytes" in row for row in memory) else ""
    if any(row["shared_count"] for row in memory):
        note += "; shared executions ran beside another inference, and give no step"
    yield Table(f"{title}: memory by node", columns, memory, note=note)


def _about(node: Row) -> str:
    inputs = node.get("inputs")
    shapes = filter(None, map(_shape, inputs)) if isinstance(inputs, list) else ()
    return " ".join([*([node["type"]] if node["type"] != node["name"] else []), *shapes])


def _shape(tensor: object) -> str:
    """ONNX Runtime puts the sizes under their element type."""
    sizes = next(iter(tensor.values()), None) if isinstance(tensor, dict) else tensor
    return "x".join(map(str, sizes)) if isinstance(sizes, list) else ""
