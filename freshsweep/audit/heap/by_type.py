"""Which readers the instances of a class have."""

import _random
import _thread
import array
import ctypes
import functools
import io
import mmap
import pathlib
import re
import types
import weakref
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch

from freshsweep.audit.heap import native, readers
from freshsweep.audit.heap.readers import Reader
from freshsweep.audit.names import SCALARS, module_of, namespace

IMMUTABLE_TYPE = 1 << 8
_HAS_GC = 1 << 14

_STATELESS = (
    *SCALARS,
    types.CodeType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    types.ClassMethodDescriptorType,
    types.FrameType,
    types.TracebackType,
    types.GenericAlias,
    types.UnionType,
    weakref.ReferenceType,
    *weakref.ProxyTypes,
    pathlib.PurePath,
    re.Pattern,
    ctypes.CDLL,  # It keeps each function that is asked of it.
    np.generic,
    np.dtype,
    np.ufunc,
)
_BUFFERS = (bytearray, memoryview, array.array, mmap.mmap, ctypes.Array, ctypes._SimpleCData)
_STRUCTS = (_random.Random, np.random.BitGenerator, np.random.RandomState, _thread.LockType)
_HOLDERS = (
    types.MethodType,
    types.BuiltinFunctionType,
    types.MethodWrapperType,
    types.MappingProxyType,
    types.CellType,
    functools.partial,
    property,
    staticmethod,
    classmethod,
)
CALLABLES = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
    types.MethodDescriptorType,
    functools.partial,
    functools.partialmethod,
    property,
    staticmethod,
    classmethod,
)
CODE = (types.FunctionType, *_HOLDERS, *_STATELESS)
"""In a library, these are compared by identity and not looked into."""


def _is_python_class(cls: type) -> bool:
    own = namespace(cls) if not cls.__flags__ & IMMUTABLE_TYPE else {}
    return bool(own) and ("__slots__" in own or cls.__dictoffset__ < 0 or "__dict__" in own)


def _native_readers(cls: type) -> list[Reader]:
    if issubclass(cls, torch.Tensor):
        return [native.TENSOR]
    if issubclass(cls, torch.jit.ScriptModule):
        return [native.SCRIPTED]
    if issubclass(cls, np.ndarray):
        return [native.ARRAY]
    if issubclass(cls, (*_BUFFERS, ctypes.Structure)):
        return [native.BUFFER]
    if issubclass(cls, torch._C.Generator):
        return [native.TORCH_GENERATOR]
    if io.IOBase.__base__ in cls.__mro__:
        return [native.STREAM]
    if cls is types.GeneratorType:
        return [native.GENERATOR, readers.REFERENTS]
    if issubclass(cls, _HOLDERS):
        return [readers.FIXED_REFERENTS]
    base = next(base for base in cls.__mro__ if not _is_python_class(base))
    found: list[Reader] = []
    if base is not object and base.__flags__ & _HAS_GC and base is not types.SimpleNamespace:
        found.append(readers.REFERENTS)
    if hasattr(base, "__next__") or issubclass(base, _STRUCTS) or module_of(base) == "_queue":
        found.append(native.Opaque(functools.partial(native.struct_bytes, base)))
    return found


def readers_of(cls: type) -> tuple[Reader, ...]:
    """Not for modules, classes and functions, which the graph knows by themselves."""
    if issubclass(cls, _STATELESS):
        return ()
    if cls is ContextVar:
        return (readers.VARIABLE,)
    if issubclass(cls, _thread._local):
        return (readers.THREAD_LOCAL,)
    found: list[Reader] = []
    if cls.__dictoffset__:
        found.append(readers.ATTRIBUTES)
    members: dict[str, Any] = {
        name: member
        for base in cls.__mro__
        if not base.__flags__ & IMMUTABLE_TYPE and "__slots__" in namespace(base)
        for name, member in namespace(base).items()
        if type(member) is types.MemberDescriptorType
    }
    if members:
        found.append(readers.Slots(members))
    if issubclass(cls, dict):
        return (readers.ITEMS, *found)
    for base, reader in readers.MEMBERS.items():
        if issubclass(cls, base):
            return (reader, *found)
    return (*found, *_native_readers(cls))
