import json

import pytest

from profspec.cli import main

HOSTILE = "[red]\x1b[2J'\";\n</script>\0../\U0001f600\udc80"


@pytest.fixture
def files(process, tmp_path):
    def write(label, times, name="request", **profile):
        paths = [tmp_path / f"{label}{n}.pspec" for n in range(len(times))]
        for path, ms in zip(paths, times, strict=True):
            bundle = process(profile)
            run = bundle.run(name, ms)
            path.write_bytes(bundle.sample([name], ms, run=run).op(name, ms, run=run).data())
        return list(map(str, paths))

    return write


@pytest.mark.parametrize(
    ("times", "status", "words"),
    [
        ([100, 101, 100], 0, "No regression"),
        ([150, 151, 150], 1, "Regression: request is slower by more than 5%: +49.8%"),
        ([80, 100, 130], 4, "more bundles a side would settle it"),
        ([150], 4, "Begin with 4 more bundles"),
    ],
)
def test_compare_exits_with_its_verdict(files, capsys, validate, times, status, words):
    command = ["compare", "--base", *files("a", [100, 101, 100]), "--new", *files("b", times)]
    assert main(command) == status
    assert words in capsys.readouterr().out
    assert main([*command, "--json"]) == status
    validate("compare", json.loads(capsys.readouterr().out))


@pytest.mark.parametrize(
    ("limit", "status"), [("60%", 0), ("60", 0), ("0.5%", 1), ("0.05", 2), ("nan", 2), ("x", 2)]
)
def test_fail_over_is_a_percentage(files, limit, status):
    sides = ["--base", *files("a", [100, 100]), "--new", *files("b", [150, 150])]
    assert main(["compare", *sides, "--fail-over", limit]) == status


@pytest.mark.parametrize(
    ("budget", "status", "words"),
    [
        ("{run: request, max: 1 s}", 0, "Gate: passed"),
        ("{run: request, max: 99.99 ms}", 1, "over 100 ms"),
        ("{run: other, max: 1 s}", 4, "no run matches"),
    ],
)
def test_gate_exits_with_its_verdict(files, tmp_path, capsys, validate, monkeypatch, budget, status, words):
    monkeypatch.setenv("PROFSPEC_DISABLE", "1")
    (tmp_path / "p.yaml").write_text(f"budgets: [{budget}]")
    command = ["gate", *files("a", [100]), "--profile-config", str(tmp_path / "p.yaml")]
    assert main(command) == status
    assert words in capsys.readouterr().out
    assert main([*command, "--json"]) == status
    validate("gate", json.loads(capsys.readouterr().out))


def test_gate_falls_back_on_the_bundles_budgets_and_never_passes_on_none(files, capsys):
    recorded = files("a", [100, 100], budgets=[{"run": "request", "max": "50 ms"}])
    assert main(["gate", *recorded]) == 1
    assert "FAILED; 1 broken" in capsys.readouterr().out
    assert main(["gate", *recorded, "--profile-config", "cpu_light"]) == 2
    assert main(["gate", *files("b", [100])]) == 2
    assert capsys.readouterr().err.count("has no budgets") == 2


def test_a_file_that_is_no_bundle_is_invalid_input(files, capsys):
    assert main(["compare", "--base", __file__, "--new", *files("a", [1])]) == 2
    assert main(["gate", "absent.pspec"]) == 2
    assert capsys.readouterr().err.count("error: ") == 2


def test_names_stay_text(files, capsys):
    base, new = files("a", [100, 100], HOSTILE), files("b", [150, 150], HOSTILE)
    budgets = "budgets=[{run: '*', max: 1 ms}, {op: absent, max: 1 ms}]"
    for command in (["compare", "--base", *base, "--new", *new], ["gate", *base, "--set", budgets]):
        assert main(command) == 1
        text = capsys.readouterr().out
        assert "[red]\\x1b[2J" in text and text.replace("\n", "").isprintable()
        main([*command, "--json"])
        assert json.dumps(HOSTILE) in capsys.readouterr().out
