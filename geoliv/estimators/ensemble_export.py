"""Export of an `Ensemble` to ONNX."""

from typing import Any

import numpy as np
import onnx.helper
import onnx.numpy_helper

from geoliv.estimators.ensemble import Ensemble, Member
from geoliv.estimators.ridge import Ridge
from geoliv.features.matrix import FeatureMatrix

_IR_VERSION, _OPSETS = 9, {"": 18, "ai.onnx.ml": 3}


class _GraphBuilder:
    """Collects nodes and constants, and names their outputs."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def create_name(self) -> str:
        return f"value{len(self.nodes)}"

    def add_node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its output's name. An input is such a name, or a constant."""
        names = [item if isinstance(item, str) else self._add_constant(item) for item in inputs]
        output = self.create_name()
        self.nodes.append(onnx.helper.make_node(operator, names, [output], **attributes))
        return output

    def _add_constant(self, value: Any) -> str:
        array, name = np.asarray(value), f"constant{len(self.constants)}"
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def serialise_model(self, feature_count: int, output: str) -> bytes:
        """Return the model from the input ``features`` to the value ``output``."""
        nodes = [*self.nodes, onnx.helper.make_node("Identity", [output], ["prediction"])]
        declare, float32 = onnx.helper.make_tensor_value_info, onnx.TensorProto.FLOAT
        features = declare("features", float32, ["n", feature_count])
        prediction = declare("prediction", float32, ["n"])
        graph = onnx.helper.make_graph(nodes, "head", [features], [prediction], self.constants)
        opsets = [onnx.helper.make_opsetid(*opset) for opset in _OPSETS.items()]
        model = onnx.helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=opsets)
        return bytes(model.SerializeToString())


def export_ensemble(ensemble: Ensemble) -> bytes:
    """Return the serialised ONNX graph that computes ``ensemble(features)``."""
    builder, transform = _GraphBuilder(), ensemble.transform
    add = builder.add_node
    columns = FeatureMatrix(np.empty(0), ensemble.feature_counts).columns

    first_features = add("Gather", "features", [part.start for part in columns.values()], axis=1)
    present = add("Cast", add("Not", add("IsNaN", first_features)), to=onnx.TensorProto.FLOAT)
    subset = add("MatMul", present, 2.0 ** np.arange(len(columns)))
    subset = add("Cast", subset, to=onnx.TensorProto.INT64)

    is_used = ensemble.weights.any(axis=0)
    members = [member for member, used in zip(ensemble.members, is_used, strict=True) if used]
    values = add("Concat", *(_add_member(builder, member, columns) for member in members), axis=1)
    values = add(
        "Clip", add("Where", add("IsNaN", values), 0.0, values), *transform.transformed_limits
    )
    weighted = add("Mul", values, add("Gather", ensemble.weights[:, is_used], subset))
    total = add("Clip", add("ReduceSum", weighted, [1], keepdims=0), *transform.transformed_limits)

    expanded = add("Sinh", add("Div", add("Add", total, transform.offset), transform.scale))
    scores = add("Add", add("Mul", expanded, transform.scale), transform.centre)
    has_member = add("Gather", ensemble.weights.any(axis=1), subset)
    scores = add("Where", has_member, add("Clip", scores, *transform.limits), np.nan)
    return builder.serialise_model(sum(ensemble.feature_counts.values()), scores)


def _add_member(builder: _GraphBuilder, member: Member, columns: dict[str, slice]) -> str:
    """Add the nodes of ``member``, and return the name of its ``(row, 1)`` predictions."""
    add, regressor = builder.add_node, member.regressor
    parts = [
        add("Slice", "features", [columns[name].start], [columns[name].stop], [1])
        for name in member.sources
    ]
    features = add("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
    if isinstance(regressor, Ridge):
        product = add("MatMul", add("Sub", features, regressor.centre), regressor.weights)
        return add("Unsqueeze", add("Add", product, regressor.intercept), [1])
    output = builder.create_name()
    builder.nodes.append(regressor.build_onnx_node(features, output))
    return output
