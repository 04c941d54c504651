"""The example service, under uvicorn and concurrent load, with the ready `service` profile."""

import subprocess
import sys
from pathlib import Path

import pytest

import profspec

DRIVE = Path(__file__).parents[2] / "examples" / "service" / "drive.py"
FAULTS = {
    "GET /thumbnails/{item}": ("queued_ms", "pool", "POST /exports", "shop.write_archive"),
    "GET /stock/{item}": ("awaiting_ms", "loop", "GET /rates", "shop.fetch_rates"),
    "GET /prices/{item}": ("gil_ms", "gil", "POST /reindex", "shop.rebuild_index"),
}


@pytest.mark.statistical
def test_explain_names_the_culprit_of_each_fault(tmp_path):
    path = tmp_path / "shop.pspec"
    result = subprocess.run([sys.executable, DRIVE, path], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    bundle = profspec.open(path)
    for victim, (part, resource, culprit, function) in FAULTS.items():
        explanation = bundle.explain(victim)
        first, breakdown = explanation["blockers"][0], explanation["breakdown"]
        assert (first["resource"], first["run"], first["function"]) == (resource, culprit, function)
        assert max(breakdown, key=breakdown.get) == part
        assert sum(breakdown.values()) == pytest.approx(explanation["wall_ms"])
        assert explanation["typical"]["count"] == 10 and explanation["health"]["complete"]
        assert f"held by {function} in {culprit}." in result.stdout
    assert bundle.explain("GET /rates")["held_loop"]["function"] == "shop.fetch_rates"
