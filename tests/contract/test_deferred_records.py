"""Record classes are built on first use, and must not show it."""

import inspect
import pickle
import subprocess
import sys

import attrs
import pytest

from profiling_spec import records


def test_using_one_record_class_builds_only_it_and_its_base():
    code = "from profiling_spec import records as r; r.RunMemory; print(*vars(r))"
    names = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    tables = {cls.__name__ for cls in records.RECORD_TYPES.values()}
    assert tables.intersection(names.split()) == {"RunMemory", "OpMemory"}


def test_every_record_class_is_a_frozen_value_under_its_own_name():
    for kind, cls in records.RECORD_TYPES.items():
        assert cls.kind == kind and cls.__name__ in dir(records)
        first, *_ = fields = attrs.fields(cls)
        record = cls(*range(len(fields)))
        assert attrs.astuple(record) == tuple(range(len(fields)))
        assert [each.default for each in inspect.signature(cls).parameters.values()] == [
            inspect.Parameter.empty if each.default is attrs.NOTHING else each.default for each in fields
        ]
        assert pickle.loads(pickle.dumps(record)) == record
        with pytest.raises(attrs.exceptions.FrozenInstanceError):
            setattr(record, first.name, 1)
    assert issubclass(records.RunMemory, records.OpMemory)
    assert not hasattr(records, "NoSuchRecord")
