"""An ONNX model now and then gets a longer input than any before."""

import itertools

import numpy
import onnxruntime
from onnx import TensorProto, helper

UNITS = 150
LAYERS = 4
lengths = itertools.count(1)


def load(options=None):
    ends = [f"layer{number}" for number in range(LAYERS + 1)]
    nodes = [helper.make_node("Softmax", [a], [b]) for a, b in itertools.pairwise(ends)]
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", "columns"])
        for name in (ends[0], ends[-1])
    )
    graph = helper.make_graph(nodes, "classifier", [first], [last])
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


options = onnxruntime.SessionOptions()
options.enable_cpu_mem_arena = False
session, fixed_session = load(), load(options)


def classify(session):
    session.run(None, {"layer0": numpy.ones((next(lengths), 30_000), numpy.float32)})


def leak_onnxruntime_arena():
    classify(session)


def fix_onnxruntime_arena():
    classify(fixed_session)
