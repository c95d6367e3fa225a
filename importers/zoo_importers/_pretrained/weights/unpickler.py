"""Unpickling a torch state dict into plain descriptions. Nothing that the file names is run."""

import pickle
import pickletools
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import onnx_ir as ir

from zoo.plugin import ZooError
from zoo_importers._pretrained.weights.stored import MOST_AXES


# Tuples, because a pickle can set the attributes of any other object that it is handed.
class Storage(NamedTuple):
    key: str
    dtype: ir.DataType
    length: int


class PickledTensor(NamedTuple):
    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _tensor(storage: Storage, offset: int, shape: Any, strides: Any, *_: Any) -> PickledTensor:
    numbers = (offset, *shape, *strides)
    if not all(isinstance(number, int) and 0 <= number < 2**56 for number in numbers):
        raise ValueError("a tensor has an impossible size, stride or offset")
    if not isinstance(storage, Storage) or not len(shape) == len(strides) <= MOST_AXES:
        raise ValueError("a tensor is malformed")
    return PickledTensor(storage, offset, tuple(shape), tuple(strides))


def _parameter(tensor: PickledTensor, *_: Any) -> PickledTensor:
    return tensor


def _tensor_with_attributes(rebuild: Callable[..., Any], _: Any, arguments: Any, __: Any) -> Any:
    return rebuild(*arguments)


_CALLS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": tuple,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _tensor_with_attributes,
}
_TENSOR_CLASSES = ("torch.Tensor", "torch.nn.parameter.Parameter")
_STORAGE_TYPES = {
    "DoubleStorage": ir.DataType.DOUBLE,
    "FloatStorage": ir.DataType.FLOAT,
    "HalfStorage": ir.DataType.FLOAT16,
    "BFloat16Storage": ir.DataType.BFLOAT16,
    "LongStorage": ir.DataType.INT64,
    "IntStorage": ir.DataType.INT32,
    "ShortStorage": ir.DataType.INT16,
    "CharStorage": ir.DataType.INT8,
    "ByteStorage": ir.DataType.UINT8,
    "BoolStorage": ir.DataType.BOOL,
}


class AllowListUnpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], file: str) -> None:
        super().__init__(stream, encoding="utf-8")
        self._stream, self._file = stream, file
        self.storages: dict[str, Storage] = {}

    def load(self) -> Any:
        """`pickle` sets memory aside for any index that it is told, so those are read first."""
        start = self._stream.tell()
        for count, (opcode, argument, _) in enumerate(pickletools.genops(self._stream)):
            if opcode.name.endswith("PUT") and int(argument or 0) > count + 1:
                raise ValueError("it numbers more objects than it holds")
        self._stream.seek(start)
        return super().load()

    def find_class(self, module: str, name: str) -> Any:
        # Pickles of protocol 2 spell it as Python 2 did.
        qualified = f"{module.replace('__builtin__', 'builtins')}.{name}"
        if module in ("torch", "torch.cuda") and name in _STORAGE_TYPES:
            return name
        if qualified in _TENSOR_CLASSES:
            return name
        if qualified in _CALLS:
            # A new function each time, so that the file cannot alter the shared one.
            return lambda *arguments: _CALLS[qualified](*arguments)
        # Python pickles the functions of `os` under the name of the platform's module.
        alias = f" (os.{name})" if module in ("posix", "nt") else ""
        raise ZooError(
            f"{self._file} calls {qualified}{alias}, which a weights file may not do. "
            "Nothing was run",
            "use the model's safetensors weights, or save only its `state_dict()`",
        )

    def persistent_load(self, pid: Any) -> Storage:
        kind, storage_type, key, _device, length, *view = pid
        if kind != "storage" or any(view) or not isinstance(length, int) or length < 0:
            raise ValueError("it holds something other than plain tensors")
        if not isinstance(key, str | int):
            raise ValueError("a storage has no name")
        storage = Storage(str(key), _STORAGE_TYPES[storage_type], length)
        return self.storages.setdefault(storage.key, storage)
