"""Time the processing stages of one frame."""

import time


class Stopwatch:
    """Elapsed milliseconds per stage, accumulated in `laps_ms`."""

    def __init__(self) -> None:
        self.laps_ms: dict[str, float] = {}
        self._last_lap_s = time.perf_counter()

    def lap(self, stage: str) -> None:
        """Add the time since the previous lap to `stage`."""
        now_s = time.perf_counter()
        self.laps_ms[stage] = self.laps_ms.get(stage, 0.0) + (now_s - self._last_lap_s) * 1e3
        self._last_lap_s = now_s
