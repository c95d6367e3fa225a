"""The adapters that Vulkan offers. onnxruntime does not say which one WebGPU runs on."""

import ctypes
from typing import NamedTuple

from zoo.plugin import Unavailable

# VkPhysicalDeviceType, in the order in which WebGPU prefers them for high performance.
_DISCRETE, _INTEGRATED, _VIRTUAL, _OTHER, _CPU = _PREFERRED = (2, 1, 3, 0, 4)
_MOST_ADAPTERS = 64


class Adapter(NamedTuple):
    name: str
    software: bool


class _InstanceCreateInfo(ctypes.Structure):
    """Only the structure's type is set: no layers, and no extensions."""

    _fields_ = (("type", ctypes.c_uint32), ("rest", ctypes.c_uint64 * 7))


class _Properties(ctypes.Structure):
    """The start of VkPhysicalDeviceProperties, and room for the rest."""

    _fields_ = (
        ("versions_and_ids", ctypes.c_uint32 * 4),
        ("type", ctypes.c_uint32),
        ("name", ctypes.c_char * 256),
        ("rest", ctypes.c_uint64 * 256),
    )


def adapters() -> list[Adapter]:
    """The one that WebGPU takes comes first."""
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError as error:
        raise Unavailable(
            "the Vulkan loader (libvulkan.so.1) is not installed",
            "install libvulkan1 (or vulkan-loader), and the GPU's Vulkan driver",
        ) from error
    instance = ctypes.c_void_p()
    if vulkan.vkCreateInstance(ctypes.byref(_InstanceCreateInfo(1)), None, ctypes.byref(instance)):
        return []
    try:
        count, handles = ctypes.c_uint32(_MOST_ADAPTERS), (ctypes.c_void_p * _MOST_ADAPTERS)()
        if vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0:
            return []
        found = [_Properties() for _ in range(count.value)]
        for handle, properties in zip(handles, found, strict=False):
            vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), ctypes.byref(properties))
    finally:
        vulkan.vkDestroyInstance(instance, None)
    found.sort(key=lambda properties: _PREFERRED.index(properties.type))
    return [Adapter(one.name.decode(errors="replace"), one.type == _CPU) for one in found]
