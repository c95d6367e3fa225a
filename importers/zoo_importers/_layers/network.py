"""A graph under construction, with the checkpoint that its weights come from."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from zoo.graph import Builder, build_model
from zoo_importers._pretrained.weights.collection import Weights
from zoo_importers._pretrained.weights.stored import Floats, StoredTensor

OPSET = 17
# Low enough that softmax gives exactly zero, and still finite in float16 once a score is added.
MASKED = -30000.0

Dims = Sequence[int | str]


class Network:
    """Layers are named by their weights' prefix, and state the sizes that they expect."""

    def __init__(self, weights: Weights, inputs: Sequence[str]) -> None:
        self.op = Builder()
        self.weights = weights
        self.inputs = {
            name: ir.val(name, ir.DataType.INT64, ["batch", "sequence"]) for name in inputs
        }
        self._stored: dict[tuple[StoredTensor, bool], ir.Value] = {}
        self._constants: dict[str, ir.Value] = {}

    def constant(self, value: float | list[int]) -> ir.Value:
        """A float32 or int64 initializer, named by its value and shared by all its uses."""
        array = np.array(value, np.float32 if isinstance(value, float) else np.int64)
        name = f"const_{array if array.ndim == 0 else value!s}".replace(" ", "")
        if name not in self._constants:
            self._constants[name] = self.op.initializer(ir.Tensor(array, name=name))
        return self._constants[name]

    def computed(self, name: str, shape: Sequence[int], read: Callable[[], Floats]) -> ir.Value:
        """An initializer whose values exist only while they are being written."""
        tensor = ir.LazyTensor(
            lambda: ir.Tensor(read()), ir.DataType.FLOAT, ir.Shape(shape), name=name
        )
        return self.op.initializer(tensor)

    def stored(self, name: str, tensor: StoredTensor, *, transposed: bool = False) -> ir.Value:
        """The initializer for a tensor. However often it is asked for, it is stored once."""
        if (tensor, transposed) not in self._stored:
            self._stored[tensor, transposed] = (
                self.computed(f"{name}.T", tensor.shape[::-1], tensor.read_transposed)
                if transposed
                else self.computed(name, tensor.shape, tensor.read)
            )
        return self._stored[tensor, transposed]

    def weight(self, name: str, *shape: int, transposed: bool = False) -> ir.Value:
        return self.stored(name, self.weights.take(name, shape), transposed=transposed)

    def linear(
        self, x: ir.Value, name: str, inputs: int, outputs: int, *, bias: bool = True
    ) -> ir.Value:
        matrix = self.weight(f"{name}.weight", outputs, inputs, transposed=True)
        product = self.op.MatMul(x, matrix)
        return self.op.Add(product, self.weight(f"{name}.bias", outputs)) if bias else product

    def layer_norm(self, x: ir.Value, name: str, width: int, epsilon: float) -> ir.Value:
        scale, bias = self.weight(f"{name}.weight", width), self.weight(f"{name}.bias", width)
        return self.op.LayerNormalization(x, scale, bias, axis=-1, epsilon=epsilon)

    def rms_norm(
        self, x: ir.Value, name: str, width: int, epsilon: float, offset: float = 0.0
    ) -> ir.Value:
        """In the form that runtimes recognise and fuse. `offset` is added to the stored gains."""
        op, name = self.op, f"{name}.weight"
        tensor = self.weights.take(name, (width,))
        if offset:
            gains = self.computed(name, [width], lambda: tensor.read() + np.float32(offset))
        else:
            gains = self.stored(name, tensor)
        with op.scope("norm"):
            mean_square = op.ReduceMean(op.Pow(x, self.constant(2.0)), axes=[-1])
            root = op.Sqrt(op.Add(mean_square, self.constant(float(epsilon))))
            return op.Mul(op.Div(x, root), gains)

    def select(self, x: ir.Value, index: int, *, axis: int) -> ir.Value:
        return self.op.Gather(x, self.constant(index), axis=axis)

    def sequence_length(self) -> ir.Value:
        """As a vector of one element."""
        return self.op.Shape(self.inputs["input_ids"], start=1, end=2)

    def positions(self) -> ir.Value:
        length = self.op.Squeeze(self.sequence_length(), self.constant([0]))
        return self.op.Range(self.constant(0), length, self.constant(1))

    def model(self, name: str, outputs: Sequence[ir.Value]) -> ir.Model:
        return build_model(
            self.op.nodes,
            list(self.inputs.values()),
            outputs,
            opsets={"": OPSET},
            initializers=[value for value in self.op.initializers if value.uses()],
            name=name,
        )


def named(value: ir.Value, name: str, dims: Dims) -> ir.Value:
    """Give a float32 value the name and shape by which others refer to it."""
    value.name = name
    value.type = ir.TensorType(ir.DataType.FLOAT)
    value.shape = ir.Shape(dims)
    return value
