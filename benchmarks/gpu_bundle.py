"""Pack what benchmarks/gpu_check.py needs on an offline GPU machine, in under 64 MiB.

    python -m benchmarks.gpu_bundle OUTPUT_DIRECTORY --yolo DIR [--data DIR]

The machine needs Linux on x86-64, this checkout, and an environment with PyTorch for CUDA 13, its
cuDNN, cuda-bindings, ONNX, onnxscript, timm, SciPy, OpenCV, Typer and pytest. There, run:

    sh OUTPUT_DIRECTORY/run.sh RESULT_DIRECTORY

The bundle's onnxruntime-gpu has the kernels of other GPU architectures and of language models
zeroed, which is what makes it fit. It is only for measuring.
"""

import argparse
import re
import shutil
import struct
import subprocess
import sys
import tarfile
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import zstandard

MAX_BUNDLE_BYTES = 64 << 20
ONNXRUNTIME_GPU = "onnxruntime-gpu==1.30.0"
PACKAGES = [
    "annotated-types",
    "beautifulsoup4",
    "natsort",
    "platformdirs",
    "pydantic",
    "pydantic-core",
    "ruamel.yaml",
    "soupsieve",
    "typing-inspection",
]
"""The dependencies that a PyTorch environment usually lacks."""
_RUN_SCRIPT = """set -e
bundle=$(dirname "$0") site=$(mktemp -d)
python3 -m tarfile -e "$bundle/onnxruntime.tar.xz" "$site"
python3 -m pip install -q --no-index --no-deps --target "$site" "$bundle"/wheels/*.whl
if [ -d "$bundle/data" ]; then set -- "$@" --data "$bundle/data"; fi
PYTHONPATH=$site:$PWD exec python3 -m benchmarks.gpu_check "$@" --yolo "$bundle/yolo"
"""
# A fat binary starts with a magic number, version 1, a 16-byte header size and its payload size.
_FAT_BINARY = re.compile(rb"\x50\xed\x55\xba\x01\x00\x10\x00(.{8})", re.DOTALL)
_ENTRY_HEADER = struct.Struct("<4xIQ12xI")  # Header size, payload size, architecture.
_LANGUAGE_MODEL_KERNEL = re.compile(rb"\.text\.\w*(?:3llm|cutlass|flash|kernel_mha|xqa)")


def download_wheels(requirements: list[str], directory: Path, python_version: str) -> None:
    """Download x86-64 Linux wheels for `python_version`, without their dependencies."""
    platforms = [f"--platform=manylinux_2_{minor}_x86_64" for minor in (17, 28)]
    options = ["-q", "--no-deps", "--only-binary=:all:", f"--python-version={python_version}"]
    pip = [sys.executable, "-m", "pip", "download", f"--dest={directory}"]
    subprocess.run([*pip, *options, *platforms, *requirements], check=True)


def zero_unused_kernels(library: bytearray, architecture: int) -> None:
    """Zero each embedded cubin that is for another architecture or for language models."""
    payloads = [(match.end(), match[1]) for match in _FAT_BINARY.finditer(library)]
    for offset, size_field in payloads:
        end = offset + int.from_bytes(size_field, "little")
        while offset < end:
            header_size, size, entry_architecture = _ENTRY_HEADER.unpack_from(library, offset)
            start, offset = offset + header_size, offset + header_size + size
            cubin = library[start:offset]
            if entry_architecture == architecture and cubin.startswith(zstandard.FRAME_HEADER):
                cubin = zstandard.ZstdDecompressor().decompressobj().decompress(cubin)
            if entry_architecture != architecture or _LANGUAGE_MODEL_KERNEL.search(cubin):
                library[start:offset] = bytes(size)


def pack_onnxruntime(path: Path, architecture: int, python_version: str) -> None:
    """Write onnxruntime-gpu, reduced to one GPU architecture, as an xz archive."""
    with TemporaryDirectory() as directory:
        download_wheels([ONNXRUNTIME_GPU], Path(directory), python_version)
        site = Path(directory, "site")
        shutil.unpack_archive(next(Path(directory).glob("*.whl")), site, "zip")
        for c_library in site.glob("onnxruntime/capi/libonnxruntime.so*"):
            c_library.unlink()  # The Python extension links the runtime statically.
        provider = site / "onnxruntime/capi/libonnxruntime_providers_cuda.so"
        zero_unused_kernels(library := bytearray(provider.read_bytes()), architecture)
        provider.write_bytes(library)
        with tarfile.open(path, "w:xz") as archive:
            archive.add(site, ".")


def main() -> None:
    """Write the bundle, and exit with an error if it is too large."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--yolo", type=Path, required=True, help="from benchmarks/export_yolo.py")
    parser.add_argument("--data", type=Path, help="contains evaluate-only/flame3")
    parser.add_argument("--architecture", type=int, default=90, help="90 is an H100 or an H200")
    parser.add_argument("--python-version", default="3.12")
    arguments = parser.parse_args()
    bundle = arguments.output_directory
    (bundle / "yolo").mkdir(parents=True)
    shutil.copy(arguments.yolo / "yolo26n-sem.fp16.onnx", bundle / "yolo")
    for camera in ("rgb", "celsius") if arguments.data else ():
        frames = Path("evaluate-only/flame3", camera)
        shutil.copytree(arguments.data / frames, bundle / "data" / frames)
    pins = [f"{name}=={metadata.version(name)}" for name in PACKAGES]
    download_wheels(pins, bundle / "wheels", arguments.python_version)
    pack_onnxruntime(
        bundle / "onnxruntime.tar.xz", arguments.architecture, arguments.python_version
    )
    (bundle / "run.sh").write_text(_RUN_SCRIPT)
    size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
    print(f"{bundle}: {size / 2**20:.1f} MiB")
    if size > MAX_BUNDLE_BYTES:
        sys.exit(f"The bundle exceeds {MAX_BUNDLE_BYTES >> 20} MiB.")


if __name__ == "__main__":
    main()
