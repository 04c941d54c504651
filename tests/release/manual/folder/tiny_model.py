"""A model of one node. As a script, it leaves ONNX Runtime's own profile in the file that it is given."""

import os
import sys

import numpy
import onnx.parser
import onnxruntime

MODEL = '<ir_version: 9, opset_import: ["": 17]> tiny (float[4] x) => (float[4] y) { y = Tanh(x) }'
FEED = {"x": numpy.ones(4, numpy.float32)}


def load(profiled=False):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_profiling = 1, profiled
    return onnxruntime.InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString(), options)


if __name__ == "__main__":
    session = load(profiled=True)
    for _ in range(3):
        session.run(None, FEED)
    os.rename(session.end_profiling(), sys.argv[1])
