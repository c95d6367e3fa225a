"""What makes a function an operator.

A kernel takes a node's inputs by position and its attributes by name, so its signature says all
that it understands. A parameter typed `Numbers` or `Number` is an input that it needs on the host,
or the attribute that older opsets had in its place. It may also ask for `opset`, `output_count`
and `device`, and `**window` stands for the attributes of a sliding window.

A kernel never changes its inputs. Unless it is `dynamic`, it neither reads a tensor's values nor
copies any from the host, since a CUDA graph can record neither.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from zoo_plugins.backends.torch_runtime.tensors import DTYPES, Tensor

F = TypeVar("F", bound=Callable[..., Any])


def _numbers(x: Tensor) -> Any:
    return x.reshape(-1).tolist()


def _number(x: Tensor) -> Any:
    return x.item()


Numbers = Annotated[Any, _numbers]
Number = Annotated[Any, _number]
ElementType = Annotated[int, "one of ONNX's element types"]

_SUPPLIED = ("opset", "output_count", "device", "window")
_WINDOW = ("auto_pad", "ceil_mode", "dilations", "group", "kernel_shape", "pads", "strides")


class Kernel:
    def __init__(
        self, function: Callable[..., Any], *, outputs: int | None = 1, dynamic: bool = False
    ) -> None:
        self.function = function
        self.outputs = outputs
        """How many it can give, or None for any number. With more than one, it returns a tuple."""
        self.dynamic = dynamic
        """Whether the values of its inputs decide the shapes of its outputs."""

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return inspect.signature(self.function).parameters

    @cached_property
    def _positional(self) -> list[inspect.Parameter]:
        return [p for p in self.parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]

    @cached_property
    def readers(self) -> dict[int, Callable[[Tensor], Any]]:
        """For each input that is needed on the host, what turns it into Python's numbers."""
        return {
            index: get_args(parameter.annotation)[1]
            for index, parameter in enumerate(self._positional)
            if parameter.annotation in (Numbers, Number)
        }

    def bind(self, attributes: Mapping[str, Any], **supplied: Any) -> dict[str, Any]:
        """The keywords of a call: the attributes, and what else the kernel asks for."""
        return {**attributes, **{k: v for k, v in supplied.items() if k in self.parameters}}

    def objections(self, inputs: int, outputs: int, attributes: Mapping[str, Any]) -> Iterator[str]:
        """All that it does not understand about a node."""
        variadic = any(p.kind == p.VAR_POSITIONAL for p in self.parameters.values())
        if inputs > len(self._positional) and not variadic:
            yield f"{inputs} inputs"
        if self.outputs is not None and outputs > self.outputs:
            yield f"{outputs} outputs"
        for name, value in attributes.items():
            if "window" in self.parameters and name in _WINDOW:
                continue
            if name not in self.parameters or name in _SUPPLIED:
                yield f"the attribute {name}"
                continue
            annotation = self.parameters[name].annotation
            if get_origin(annotation) is Literal and value not in get_args(annotation):
                yield f"{name}={value!r}"
            elif annotation == ElementType and value and value not in DTYPES:
                yield f"{name}={_type_name(value)}"


def _type_name(element_type: int) -> str:
    import onnx

    names = {number: name for name, number in onnx.TensorProto.DataType.items()}
    return names.get(element_type, str(element_type)).lower()


KERNELS: dict[str, Kernel] = {}
"""By operator. One of another domain than ONNX's has that domain and a dot before its name."""


def kernel(*operators: str, outputs: int | None = 1, dynamic: bool = False) -> Callable[[F], F]:
    def register(function: F) -> F:
        for name in operators:
            KERNELS[name] = Kernel(function, outputs=outputs, dynamic=dynamic)
        return function

    return register
