"""Read a discrete GPU's power, temperature and throttling state through NVML."""

import threading
from collections.abc import Callable, Generator
from typing import Any

from wildfire_edge.core.errors import require_extra
from wildfire_edge.core.telemetry_sample import TelemetrySample

with require_extra("gpu", "Reading a GPU's power"):
    import pynvml

# Idle and user-set application clocks also lower the clocks, but do not count as throttling.
_THROTTLE_REASON_MASKS = {
    "heat": pynvml.nvmlClocksEventReasonSwThermalSlowdown
    | pynvml.nvmlClocksEventReasonHwThermalSlowdown,
    "the power limit": pynvml.nvmlClocksEventReasonSwPowerCap,
    "the supply": pynvml.nvmlClocksEventReasonHwPowerBrakeSlowdown,
    "a hardware slowdown": pynvml.nvmlClocksEventReasonHwSlowdown,
}


def read_samples(
    interval_s: float, stop_event: threading.Event
) -> Generator[TelemetrySample, None, None]:
    """Yield a sample of CUDA device 0 every `interval_s` until `stop_event` is set."""
    pynvml.nvmlInit()
    try:
        device = pynvml.nvmlDeviceGetHandleByPciBusId(_get_cuda_bus_id())
        while not stop_event.wait(interval_s):
            yield _read_sample(device)
    finally:
        pynvml.nvmlShutdown()


def _get_cuda_bus_id() -> str:
    """Return device 0's PCI bus id. NVML's indices differ, and ignore CUDA_VISIBLE_DEVICES."""
    from wildfire_edge.cuda.driver import call_driver, driver

    bus_id = call_driver(driver.cuDeviceGetPCIBusId, 32, call_driver(driver.cuDeviceGet, 0))
    return bus_id.partition(b"\0")[0].decode()


def _read_sample(device: Any) -> TelemetrySample:
    def query_device(function: Callable[..., int], *arguments: int) -> int | None:
        try:
            return function(device, *arguments)
        except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound):
            return None

    power_mw = query_device(pynvml.nvmlDeviceGetPowerUsage)
    limit_mw = query_device(pynvml.nvmlDeviceGetEnforcedPowerLimit)
    temperature_c = query_device(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU)
    reason_bits = query_device(pynvml.nvmlDeviceGetCurrentClocksEventReasons)
    reasons = None
    if reason_bits is not None:
        reasons = tuple(name for name, mask in _THROTTLE_REASON_MASKS.items() if reason_bits & mask)
    return TelemetrySample(
        power_w=power_mw / 1e3 if power_mw else None,
        power_of="the graphics card",
        temperatures_c={} if temperature_c is None else {"gpu": temperature_c},
        throttled_by=reasons,
        power_mode=f"{limit_mw / 1e3:.0f} W limit" if limit_mw else None,
    )
