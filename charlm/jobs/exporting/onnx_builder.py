"""Writing an ONNX graph as nested calls."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper


class Builder:
    """Collects nodes. An input is the name of an earlier value, or else a constant."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: Any) -> str:
        self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def node(self, operator: str, inputs: list[Any], outputs: int | list[str], **attributes: Any) -> list[str]:
        if isinstance(outputs, int):
            outputs = [f"{operator}_{len(self.nodes)}_{index}" for index in range(outputs)]
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.node(operator, list(inputs), 1, **attributes)[0]

    def part(self, values: str, start: int, stop: int | None, axis: int = 0) -> str:
        return self("Slice", values, [start], [stop or np.iinfo(np.int64).max], [axis])

    def floats(self, values: str) -> str:
        return self("Cast", values, to=TensorProto.FLOAT)

    def integers(self, values: str) -> str:
        return self("Cast", values, to=TensorProto.INT64)
