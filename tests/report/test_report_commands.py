import json
from pathlib import Path

import attrs
import jsonschema
import pytest

import profspec
from profiling_spec.errors import BundleError
from profiling_spec.records import RECORD_TYPES
from profspec._reading import Bundle
from profspec.cli import main
from profspec.output.exports import jsonl
from profspec.output.exports.jsonl_schema import records_schema

SCHEMAS = Path(__file__).parents[2] / "schemas"
HOSTILE = '"%s;\n</script>\x1b[2J../\0\U0001f600\ud800'


def schema(name):
    return json.loads((SCHEMAS / f"{name}.schema.json").read_text())


def closed(part):
    """The schema with undescribed fields forbidden, so that it cannot fall behind the report."""
    if not isinstance(part, dict):
        return part
    inner = {key: closed(value) for key, value in part.items()}
    return inner | {"additionalProperties": False} if "properties" in part else inner


def strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize("run", [None, HOSTILE], ids=["all", "one run"])
def test_the_json_report_is_the_python_one_and_follows_its_schema(everything, capsys, run):
    path = everything(HOSTILE)
    assert main(["report", str(path), "--json", *(["--run", run] if run else [])]) == 0
    report = strict_json(capsys.readouterr().out)
    assert report == Bundle(path).report(run) == Bundle(path.read_bytes()).report(run)
    jsonschema.validate(report, closed(schema("report")))
    assert report["runs"][0]["name"] == HOSTILE


def test_a_real_capture_reports_and_exports_by_the_schemas(tmp_path, capsys):
    path = tmp_path / "real.pspec"
    with profspec.session("cpu_light", output=path):
        for _ in range(3):
            with profspec.run("request"), profspec.op("outer"), profspec.op("inner"):
                pass
    report = profspec.open(path).report()
    jsonschema.validate(report, closed(schema("report")))
    outer, inner = sorted(report["ops"], key=lambda op: op["name"], reverse=True)
    assert report["health"]["complete"] and report["runs"][0]["count"] == outer["count"] == 3
    assert outer["self_ms"] == pytest.approx(outer["total_ms"] - inner["total_ms"], abs=1e-5)
    assert main(["export", str(path), "--format", "jsonl"]) == 0
    one_of_each = {line["kind"]: line for line in map(strict_json, capsys.readouterr().out.splitlines())}
    assert {"begin", "run", "op", "end"} <= one_of_each.keys()
    for line in one_of_each.values():
        jsonschema.Draft202012Validator(schema("records")).validate(line)


def test_the_records_schema_is_up_to_date():
    remedy = "run: python -m profspec.output.exports.jsonl_schema > schemas/records.schema.json"
    assert schema("records") == records_schema(), remedy


def test_no_column_takes_a_name_that_jsonl_uses():
    assert not {"kind", "stream"} & {
        field.name for cls in RECORD_TYPES.values() for field in attrs.fields(cls)
    }


def test_jsonl_holds_every_record_and_follows_its_schema(everything, tmp_path):
    path, output = everything(HOSTILE), tmp_path / "out.jsonl"
    assert main(["export", str(path), "--format", "jsonl", "-o", str(output)]) == 0
    lines = [strict_json(line) for line in output.read_text("ascii").splitlines()]
    validator = jsonschema.Draft202012Validator(schema("records"))
    for line in lines:
        validator.validate(line)
    assert (lines[0]["kind"], lines[-1]["kind"]) == ("begin", "end")
    for line, record in zip(lines[1:-1], Bundle(path).records(), strict=True):
        fields = {key: value if value == value else None for key, value in attrs.asdict(record).items()}
        assert line == {"kind": record.kind, "stream": lines[0]["stream"], **fields}


def test_a_damaged_bundle_reports_and_exports_with_its_loss(everything, capsys):
    path = everything()
    path.write_bytes(path.read_bytes()[:-5])
    assert main(["report", str(path)]) == 0
    assert "cut off" in capsys.readouterr().out
    assert main(["export", str(path), "--format", "jsonl"]) == 0
    printed = capsys.readouterr()
    assert "cut off" in printed.err and json.loads(printed.out.splitlines()[-1])["kind"] == "damage"


def test_bad_input_exits_2_with_its_cause(everything, tmp_path, capsys):
    for arguments, cause in [
        (["report", str(tmp_path / "absent.pspec")], "No such file"),
        (["report", __file__], "not a profspec bundle"),
        (["report", str(everything()), "--run", "wrok"], "'work'"),
        (["report", str(everything()), "--top", "0"], "above 0"),
        (
            ["export", str(everything()), "--format", "jsonl", "-o", str(tmp_path / "no/out")],
            "does not exist",
        ),
        (["export", str(everything()), "--format", "jsonl", "-o", str(tmp_path), "-f"], "folder"),
        (["export", str(everything()), "--format", "jsonl", "-o", str(everything()), "-f"], "also an input"),
    ]:
        assert main(arguments) == 2
        assert cause in capsys.readouterr().err


def test_an_output_is_kept_unless_forced(everything, tmp_path):
    output = tmp_path / "out.jsonl"
    output.write_text("precious")
    command = ["export", str(everything()), "--format", "jsonl", "-o", str(output)]
    assert (main(command), output.read_text()) == (2, "precious")
    assert main([*command, "-f"]) == 0 and output.read_text().startswith('{"kind":"begin"')


def test_a_failed_export_leaves_the_old_file_and_no_other(everything, tmp_path, monkeypatch):
    def fail_halfway(scope, file):
        file.write(b"half")
        raise BundleError("the bundle was overwritten")

    monkeypatch.setattr(jsonl, "export", fail_halfway)
    path, output = everything(), tmp_path / "out.jsonl"
    output.write_text("precious")
    assert main(["export", str(path), "--format", "jsonl", "-o", str(output), "-f"]) == 2
    assert output.read_text() == "precious" and set(tmp_path.iterdir()) == {path, output}
