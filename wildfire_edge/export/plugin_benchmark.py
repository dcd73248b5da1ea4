"""Build, validate and time the CLM plugin engine in a subprocess.

A plugin failure can abort the process or corrupt its CUDA context. The subprocess isolates both.
"""

import json
import logging
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median

import onnx

from wildfire_edge.core.errors import BackendError, WildfireError
from wildfire_edge.core.manifest import Manifest
from wildfire_edge.export.engines import build_engine, select_builder
from wildfire_edge.export.options import StatusCallback
from wildfire_edge.export.tensorrt_builder import BuildStrategy
from wildfire_edge.runtime.backends.engine_validation import open_engine
from wildfire_edge.runtime.engine_file import EngineFile, ReferenceOutput

log = logging.getLogger(__name__)

SUBPROCESS_TIMEOUT_S = 3600  # BFCNet may take many minutes to build on an Orin Nano.
_ROUND_COUNT = 7
_RUNS_PER_ROUND = 30


def build_plugin_engine(
    graph: onnx.ModelProto,
    manifest: Manifest,
    reference: ReferenceOutput,
    standard_path: Path | None,
    on_status: StatusCallback,
) -> EngineFile | None:
    """Return the plugin engine, or None if the engine at `standard_path` is at least as fast.

    Raises:
        BackendError: If the subprocess fails, crashes or times out.
    """
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        onnx.save(graph, directory / "graph.onnx")
        (directory / "manifest.json").write_text(manifest.replace(clm="plugin").model_dump_json())
        (directory / "reference.npz").write_bytes(reference.serialize())
        _run_subprocess([name, *([str(standard_path)] if standard_path else [])], on_status)
        if standard_path:
            plugin_ms, standard_ms = json.loads((directory / "times.json").read_text())
            faster = "plugin" if plugin_ms < standard_ms else "standard"
            log.info(
                "Plugin %.3f ms, standard %.3f ms: the %s engine is used.",
                plugin_ms,
                standard_ms,
                faster,
            )
            if faster == "standard":
                return None
        return EngineFile.load(directory / "plugin.engine")


def _run_subprocess(arguments: list[str], on_status: StatusCallback) -> None:
    """Run this module, forwarding its output as status. On failure, the last line is the error."""
    command = [sys.executable, "-m", "wildfire_edge.export.plugin_benchmark", *arguments]
    line = "the subprocess printed no error"
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    ) as process:
        timeout_timer = threading.Timer(SUBPROCESS_TIMEOUT_S, process.kill)
        timeout_timer.name = "plugin-build-timeout"
        timeout_timer.start()
        try:
            for line in process.stdout or ():
                on_status(f"Plugin engine: {line.strip()}")
            process.wait()
        finally:
            timeout_timer.cancel()
            process.kill()
    if process.returncode < 0:
        raise BackendError(
            f"the subprocess crashed with signal {-process.returncode}, or exceeded its timeout "
            f"of {SUBPROCESS_TIMEOUT_S} s"
        )
    if process.returncode:
        raise BackendError(line.strip())


def build_and_time_plugin(directory: Path, standard_path: Path | None = None) -> None:
    """Build plugin.engine from the files in `directory`: the subprocess's entry point.

    With `standard_path`, also write both engines' median latencies in ms to times.json.
    """
    manifest = Manifest.parse((directory / "manifest.json").read_bytes(), directory)
    strategy = BuildStrategy("strongly typed", onnx.load(directory / "graph.onnx"))
    reference = ReferenceOutput.load(directory / "reference.npz")
    plugin_engine = build_engine(
        *select_builder(), [strategy], manifest, reference, partial(print, flush=True)
    )
    plugin_engine.save(directory / "plugin.engine")
    if standard_path:
        with ExitStack() as stack:
            engines = (plugin_engine, EngineFile.load(standard_path))
            backends = [stack.enter_context(closing(open_engine(engine)[0])) for engine in engines]
            # Interleave the engines, so that GPU clock ramp-up biases neither.
            rounds_ms = [
                [backend.time_graph_ms(_RUNS_PER_ROUND) for backend in backends]
                for _ in range(_ROUND_COUNT)
            ]
        medians_ms = [median(times_ms) for times_ms in zip(*rounds_ms, strict=True)]
        (directory / "times.json").write_text(json.dumps(medians_ms))


if __name__ == "__main__":
    try:
        build_and_time_plugin(*map(Path, sys.argv[1:]))
    except WildfireError as error:
        sys.exit(" ".join(str(error).split()))
