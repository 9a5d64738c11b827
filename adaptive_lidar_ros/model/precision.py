"""Reduced precision for a graph's products with weight matrices, which dominate the backbone's time."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from ..utils.arrays import Array


def quantize_to_int8(model: onnx.ModelProto, weights: dict[str, Array]) -> None:
    """Quantize each product in place, for a CPU, and fuse the bias that follows it."""
    biases = {node.input[0]: node for node in model.graph.node if _has_weight_input(node, "Add", weights)}
    for node in model.graph.node:
        if _has_weight_input(node, "MatMul", weights):
            name = node.input[1]
            # Seven bits, because with eight the sums saturate on processors that lack VNNI.
            scale = weights[f"{name}.scale"] = np.abs(weights[name]).max(axis=0) / 63 + 1e-12
            weights[name] = np.rint(weights[name] / scale).astype(np.int8)
            node.op_type, node.domain = "DynamicQuantizeMatMul", "com.microsoft"
            node.input.append(f"{name}.scale")
            if bias := biases.get(node.output[0]):
                node.input.extend(["", bias.input.pop()])
                bias.op_type = "Identity"
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))


def convert_to_fp16(model: onnx.ModelProto, weights: dict[str, Array]) -> None:
    """Convert each product in place, for a GPU. Other operators keep float32, which log-depth needs."""
    nodes = []
    for node in model.graph.node:
        if not _has_weight_input(node, "MatMul", weights):
            nodes.append(node)
            continue
        (values, name), (result,) = node.input, node.output
        weights[name] = weights[name].astype(np.float16)
        nodes += [
            helper.make_node("Cast", [values], [f"{name}.in"], to=TensorProto.FLOAT16),
            helper.make_node("MatMul", [f"{name}.in", name], [f"{name}.out"]),
            helper.make_node("Cast", [f"{name}.out"], [result], to=TensorProto.FLOAT),
        ]
    del model.graph.node[:], model.graph.value_info[:]
    model.graph.node.extend(nodes)


def _has_weight_input(node: onnx.NodeProto, operation: str, weights: dict[str, Array]) -> bool:
    return node.op_type == operation and node.input[1] in weights
