"""A libcuda.so.1 with no GPU behind it, which the real cuda-python loads and calls.

Kernels are the package's own, compiled as C++. Stream work is deferred until synchronization,
copies are bounds-checked, and new memory is poisoned, so that a missing synchronization, a wrong
size or a missing write fails as it would on a GPU.
"""

import ctypes
import re
import subprocess
import time
from collections import Counter
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from itertools import count
from pathlib import Path

from wildfire_edge.cuda.nvrtc import read_kernel_source

INVALID_VALUE, INVALID_CONTEXT, LAUNCH_FAILED, NOT_SUPPORTED, CAPTURE_UNSUPPORTED = (
    1,
    201,
    719,
    801,
    900,
)
ALREADY_REGISTERED = 712
INTEGRATED, MAJOR, MINOR = 18, 75, 76
OUT = POINTER(c_void_p)

LOADER = """
extern "C" {
void* (*resolve)(const char*);
int cuGetProcAddress_v2(const char* name, void** function, int, unsigned long long, int*) {
  *function = resolve(name);
  return 0;
}
}
"""


class Copy2D(ctypes.Structure):
    _fields_ = (
        *(
            (f"{side}_{field}", c_size_t)
            for side in ("source", "target")
            for field in ("x", "y", "type", "host", "device", "array", "pitch")
        ),
        ("width", c_size_t),
        ("height", c_size_t),
    )


class DriverError(Exception):
    pass


def compile_library(source, path, *options):
    arguments = ["g++", "-std=c++17", "-O2", "-shared", "-fPIC", "-xc++", "-", "-o", path, *options]
    subprocess.run(arguments, input=source, check=True)
    return path


def build_host_source(file_name):
    source = read_kernel_source(file_name).replace(
        b'#include "half.cuh"', read_kernel_source("half.cuh")
    )
    kernels = re.findall(rb"__global__ void (\w+)", source)
    shim = Path(__file__).with_name("cuda_shim.h").read_bytes()
    return shim + source + b"".join(b"EXPORT(%s)\n" % name for name in kernels)


@cache
def compile_for_host(directory, file_name, defines):
    # Fortified builds reject longjmp between the lanes' stacks.
    options = [
        "-march=native",
        "-U_FORTIFY_SOURCE",
        "-fno-strict-aliasing",
        *(f"-D{d}" for d in defines),
    ]
    path = directory / f"{file_name}{''.join(defines)}.so"
    return bytes(compile_library(build_host_source(file_name), path, *options))


def c_signature(*argument_types):
    def decorate(method):
        method.signature = ctypes.CFUNCTYPE(c_int, *argument_types)
        return method

    return decorate


class FakeCudaDriver:
    def __init__(self, directory):
        self._callbacks, self._handles, self.objects = {}, count(0x1000, 16), {}
        self.reset()
        path = compile_library(
            LOADER.encode(), directory / "libcuda.so.1", "-Wl,-soname,libcuda.so.1"
        )
        self._library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        self._resolver = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._resolve)
        c_void_p.in_dll(self._library, "resolve").value = ctypes.cast(
            self._resolver, c_void_p
        ).value

    def reset(self):
        self.name, self.integrated, self.rejects_capture, self.poisoned = (
            b"Fake GPU",
            0,
            False,
            False,
        )
        self.calls, self.memory, self.context_reference_count = Counter(), {}, 0
        self.queue, self.capture, self.version = [], None, 99000
        self.uploads = []
        self.objects.clear()

    def _resolve(self, name):
        method = getattr(self, name.decode(), None)

        def dispatch_call(*arguments):
            self.calls[name.decode()] += 1
            try:
                return method(*arguments) or 0 if method else NOT_SUPPORTED
            except DriverError as error:
                return error.args[0]

        signature = method.signature if method else ctypes.CFUNCTYPE(c_int)
        return ctypes.cast(
            self._callbacks.setdefault(name, signature(dispatch_call)), c_void_p
        ).value

    def enqueue(self, work):
        (self.queue if self.capture is None else self.capture).append(work)

    def _create_handle(self, out, value):
        if not self.context_reference_count:
            raise DriverError(INVALID_CONTEXT)
        out[0] = next(self._handles)
        self.objects[out[0]] = value

    def _allocate(self, out, size, kind):
        if self.capture is not None:
            raise DriverError(CAPTURE_UNSUPPORTED)
        block = ctypes.create_string_buffer(b"\xa5" * (size + 256))
        out[0] = -(-ctypes.addressof(block) // 256) * 256
        self.memory[out[0]] = (size, kind, block)

    def _validate_device_range(self, address, size):
        for start, (length, kind, _) in self.memory.items():
            if kind in ("device", "mapped") and start <= address <= start + length - size:
                return
        raise DriverError(INVALID_VALUE)

    @c_signature(c_uint)
    def cuInit(self, flags): ...

    @c_signature(POINTER(c_int))
    def cuDriverGetVersion(self, out):
        out[0] = self.version

    @c_signature(POINTER(c_int), c_int)
    def cuDeviceGet(self, out, ordinal):
        out[0] = ordinal

    @c_signature(c_void_p, c_int, c_int)
    def cuDeviceGetName(self, out, length, device):
        ctypes.memmove(out, self.name + b"\0", len(self.name) + 1)

    @c_signature(POINTER(c_int), c_int, c_int)
    def cuDeviceGetAttribute(self, out, attribute, device):
        out[0] = {INTEGRATED: self.integrated, MAJOR: 8, MINOR: 7}[attribute]

    @c_signature(OUT, c_int)
    def cuDevicePrimaryCtxRetain(self, out, device):
        out[0] = 1
        self.context_reference_count += 1

    @c_signature(c_int)
    def cuDevicePrimaryCtxRelease(self, device):
        self.context_reference_count -= 1

    @c_signature(c_void_p)
    def cuCtxSetCurrent(self, context): ...

    @c_signature(POINTER(c_size_t), POINTER(c_size_t))
    def cuMemGetInfo(self, free, total):
        total[0] = 8 << 30
        free[0] = total[0] - sum(size for size, _, _ in self.memory.values())

    @c_signature(OUT, c_size_t)
    def cuMemAlloc(self, out, size):
        self._allocate(out, size, "device")

    @c_signature(OUT, c_size_t, c_uint)
    def cuMemHostAlloc(self, out, size, flags):
        self._allocate(out, size, "mapped" if flags & 2 else "pinned")

    @c_signature(OUT, c_void_p, c_uint)
    def cuMemHostGetDevicePointer(self, out, host, flags):
        self._validate_device_range(host, 1)
        out[0] = host

    @c_signature(c_void_p)
    def cuMemFree(self, address):
        del self.memory[address]

    cuMemFreeHost = cuMemFree

    @c_signature(c_void_p, c_size_t, c_uint)
    def cuMemHostRegister(self, address, size, flags):
        if address in self.memory or address % 4096 or size % 4096:
            return ALREADY_REGISTERED if address in self.memory else INVALID_VALUE
        self.memory[address] = (size, "mapped" if flags & 2 else "pinned", None)

    @c_signature(c_void_p)
    def cuMemHostUnregister(self, address):
        assert not self.queue, "enqueued work may still read this memory"
        del self.memory[address]

    @c_signature(OUT, c_uint)
    def cuEventCreate(self, out, flags):
        self._create_handle(out, None)

    @c_signature(c_void_p, c_void_p, c_uint)
    def cuEventRecordWithFlags(self, event, stream, flags):
        if flags and self.capture is None:
            return INVALID_VALUE
        if flags or self.capture is None:  # A non-external event in a graph records no time.
            self.enqueue(lambda: self.objects.update({event: time.perf_counter()}))

    @c_signature(POINTER(ctypes.c_float), c_void_p, c_void_p)
    def cuEventElapsedTime(self, out, start, end):
        if None in (self.objects[start], self.objects[end]) or self.queue:
            return INVALID_VALUE
        out[0] = (self.objects[end] - self.objects[start]) * 1e3

    @c_signature(c_void_p, c_void_p, c_size_t, c_void_p)
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._validate_device_range(target, size)
        self.uploads.append((source, size))
        self.enqueue(lambda: ctypes.memmove(target, source, size))

    @c_signature(c_void_p, c_void_p, c_size_t, c_void_p)
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._validate_device_range(source, size)
        self.enqueue(lambda: ctypes.memmove(target, source, size))

    @c_signature(POINTER(Copy2D))
    def cuMemcpy2DUnaligned(self, description):
        copy = description[0]
        for row in range(copy.height):
            source = copy.source_device + row * copy.source_pitch
            self._validate_device_range(source, copy.width)
            ctypes.memmove(copy.target_host + row * copy.target_pitch, source, copy.width)

    @c_signature(OUT, c_uint)
    def cuStreamCreate(self, out, flags):
        self._create_handle(out, "stream")

    @c_signature(c_void_p)
    def cuStreamSynchronize(self, stream):
        if self.poisoned or self.capture is not None:
            return LAUNCH_FAILED if self.poisoned else CAPTURE_UNSUPPORTED
        while self.queue:
            self.queue.pop(0)()

    @c_signature(c_void_p, c_int)
    def cuStreamBeginCapture(self, stream, mode):
        self.capture = []

    @c_signature(c_void_p, OUT)
    def cuStreamEndCapture(self, stream, out):
        captured, self.capture = self.capture, None
        return CAPTURE_UNSUPPORTED if self.rejects_capture else self._create_handle(out, captured)

    @c_signature(OUT, c_void_p, c_size_t)
    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self._create_handle(out, self.objects[graph])

    @c_signature(c_void_p, c_void_p)
    def cuGraphLaunch(self, graph, stream):
        self.queue += self.objects[graph]

    @c_signature(OUT, c_char_p)
    def cuModuleLoadData(self, out, path):
        self._create_handle(out, ctypes.CDLL(path.decode()))

    @c_signature(OUT, c_void_p, c_char_p)
    def cuModuleGetFunction(self, out, module, name):
        library, kernel = self.objects[module], name.decode()
        out[0] = next(self._handles)
        arguments = c_int.in_dll(library, f"{kernel}_arguments").value
        self._callbacks[out[0]] = (library[f"{kernel}_launch"], arguments)

    @c_signature(c_void_p, *[c_uint] * 7, c_void_p, POINTER(OUT), c_void_p)
    def cuLaunchKernel(self, function, *launch):
        run, argument_count = self._callbacks[function]
        assert (launch[1:3], launch[4:7]) == ((1, 1), (1, 1, 0))
        values = (c_void_p * argument_count)(
            *(launch[8][index][0] for index in range(argument_count))
        )
        for value in values:
            self._validate_device_range(value, 1)
        self.enqueue(lambda: run(launch[0], launch[3], values))

    @c_signature(c_void_p)
    def cuStreamDestroy(self, handle):
        del self.objects[handle]

    cuGraphDestroy = cuGraphExecDestroy = cuModuleUnload = cuEventDestroy = cuStreamDestroy
