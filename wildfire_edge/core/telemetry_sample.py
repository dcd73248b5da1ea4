"""A sample of the host's power, temperature and throttling sensors."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TelemetrySample:
    """One sample from the available sensors."""

    power_w: float | None
    power_of: str
    """What `power_w` measures. A whole module and a graphics card are not comparable."""
    temperatures_c: dict[str, float]
    throttled_by: tuple[str, ...] | None = None
    """Active throttling causes. Empty if not throttled; None if unknown."""
    power_mode: str | None = None

    @property
    def max_temperature_c(self) -> float | None:
        """The maximum temperature, or None without temperature sensors."""
        return max(self.temperatures_c.values(), default=None)

    def format_summary(self, rate_hz: float = 0) -> str:
        """Format the sample as one line. A nonzero frame rate `rate_hz` adds energy per frame."""
        parts = [
            self.throttled_by and f"THROTTLED by {' and '.join(self.throttled_by)}",
            self.power_w is not None and f"{self.power_w:.1f} W",
            self.power_w and rate_hz and f"{1e3 * self.power_w / rate_hz:.0f} mJ/frame",
            self.max_temperature_c is not None and f"{self.max_temperature_c:.0f} °C",
            self.power_mode and f"mode {self.power_mode}",
        ]
        return ", ".join(str(part) for part in parts if part)
