"""The range of each metric, for each process and device."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from profiling_spec.records import Metric
from profspec.analysis.distribution import grouped
from profspec.analysis.scope import Scope, begin_field
from profspec.bundle.reader import Batch, Stream


class _Readings:
    def __init__(self) -> None:
        self.count = 0
        self.total = 0.0
        self.low, self.high = math.inf, -math.inf
        self.first, self.last = (math.inf, 0.0), (-math.inf, 0.0)

    def extend(self, readings: list[tuple[int, float]]) -> None:
        values = [value for _, value in readings]
        self.count += len(values)
        self.total += sum(values)
        self.low, self.high = min(self.low, *values), max(self.high, *values)
        self.first, self.last = min(self.first, *readings), max(self.last, *readings)


class Metrics:
    kinds = ("metric", "metric_sample")

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._described: dict[str, Metric] = {}
        self._readings: dict[tuple[Stream, str, str], _Readings] = defaultdict(_Readings)
        limited = scope.run is not None and any("metric_sample" in stream.kinds for stream in scope.streams)
        self._during_runs = _during_runs(scope) if limited else None

    def add(self, batch: Batch) -> None:
        if batch.kind == "metric":
            self._described.update((metric.name, metric) for metric in batch.records())
            return
        batch = batch.where(list(map(math.isfinite, batch["value"])))
        if self._during_runs:
            batch = batch.where([self._during_runs(batch.stream, time) for time in batch["time"]])
        groups = grouped(batch.rows("device", "metric"), batch.rows("time", "value"))
        for (device, name), readings in groups.items():
            self._readings[batch.stream, device, name].extend(readings)

    def result(self) -> dict[str, Any]:
        rows = []
        for (stream, device, name), readings in self._readings.items():
            metric = self._described.get(name)
            row: dict[str, Any] = {"name": name, "device": device}
            if (pid := begin_field(stream, "pid")) is not None:
                row["pid"] = pid
            figures = {"min": readings.low, "mean": readings.total / readings.count, "max": readings.high}
            if metric and metric.cumulative:
                if self._scope.run is not None:  # It also grew between the runs.
                    continue
                figures = {"change": readings.last[1] - readings.first[1]}
            figures["last"] = readings.last[1]
            if metric:
                row |= {
                    "unit": "ms" if metric.unit == "ns" else metric.unit,
                    "description": metric.description,
                }
            scale = 1e6 if metric and metric.unit == "ns" else 1
            figures = {key: round(value / scale, 6) for key, value in figures.items() if math.isfinite(value)}
            rows.append(row | {"count": readings.count} | figures)
        places = {name: place for place, name in enumerate(self._described)}
        rows.sort(key=lambda row: places.get(str(row["name"]), len(places)))
        return {"metrics": rows} if rows or self._scope.captured("device_metrics") else {}


def _during_runs(scope: Scope) -> Callable[[Stream, int], bool]:
    spans: dict[Stream, list[tuple[int, int]]] = defaultdict(list)
    for batch in scope.batches("run"):
        spans[batch.stream] += ((start, start + wall) for start, wall in batch.rows("start", "wall_ns"))
    starts = {stream: sorted(start for start, _ in found) for stream, found in spans.items()}
    reaches = {
        stream: list(accumulate((end for _, end in sorted(found)), max)) for stream, found in spans.items()
    }

    def during(stream: Stream, time: int) -> bool:
        begun = bisect_right(starts.get(stream, ()), time)
        return begun > 0 and time <= reaches[stream][begun - 1]

    return during
