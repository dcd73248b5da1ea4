"""Track detection health and schedule health alerts. No I/O: callers pass in the current time."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Literal

from wildfire_edge.core.health import INFORMATIONAL_FLAGS, State
from wildfire_edge.runtime.observation import MAX_RESULT_AGE_S, Observation

_DEBOUNCE_WINDOW_S = 2.0
_REPEAT_INTERVAL_S = {State.BLIND: 10.0, State.DEGRADED: 60.0, State.OK: 60.0}
_REASON_CHANGE_INTERVAL_S = 5.0


@dataclass(frozen=True)
class HealthSnapshot:
    """The health state at one instant, and its cause."""

    state: State
    reason: str
    observation: Observation | None = None
    """The latest observation, or None if it is stale or absent."""


class LatestObservation:
    """The most recent observation. One thread updates it while another polls it."""

    def __init__(self) -> None:
        self._entry: tuple[Observation, float] | None = None

    def update(self, observation: Observation, now_s: float) -> None:
        """Store `observation` as received at `now_s`."""
        self._entry = observation, now_s

    def get_health(self, now_s: float) -> HealthSnapshot:
        """Return the current health. It is BLIND if the observation is stale or absent."""
        if self._entry is None:
            return HealthSnapshot(State.BLIND, "no result yet")
        observation, received_s = self._entry
        if now_s - received_s > MAX_RESULT_AGE_S:
            return HealthSnapshot(State.BLIND, "results have stopped")
        reason = " ".join(
            flag for flag in observation.result.flags if flag not in INFORMATIONAL_FLAGS
        )
        return HealthSnapshot(observation.result.state, reason, observation)


@dataclass(frozen=True)
class StatusAlert:
    """The severity and text of one MAVLink STATUSTEXT message."""

    severity: Literal["critical", "warning", "notice", "info"]
    text: str


class HealthAlerter:
    """A debouncer that converts health snapshots into alerts.

    A failure is reported once it covers half of a 2 s window. That ignores a thermal camera's
    flat-field correction but reports intermittent failures. It clears after a window without it.
    """

    def __init__(self) -> None:
        self.state: State | None = None
        """The debounced state, or None until there are enough samples."""
        self._samples: deque[tuple[float, float, HealthSnapshot]] = (
            deque()
        )  # (time, duration, health)
        self._last_update_s: float | None = None
        self._reason = ""
        self._last_sent: tuple[State | None, str] = (None, "")
        self._last_sent_s = -math.inf

    def force_resend(self) -> None:
        """Make the next `update` repeat the current alert."""
        self._last_sent_s = -math.inf

    def update(self, health: HealthSnapshot, now_s: float) -> StatusAlert | None:
        """Add a sample and return an alert if one is due. Call this several times per second."""
        duration_s = 0.0
        if self._last_update_s is not None:
            duration_s = min(now_s - self._last_update_s, _DEBOUNCE_WINDOW_S / 4)
        self._last_update_s = now_s
        self._samples.append((now_s, duration_s, HealthSnapshot(health.state, health.reason)))
        while self._samples[0][0] < now_s - _DEBOUNCE_WINDOW_S:
            self._samples.popleft()
        self._update_state()
        if self.state is None:
            return None
        sent_state, sent_reason = self._last_sent
        interval_s = _REPEAT_INTERVAL_S[self.state]
        if sent_reason != self._reason:
            interval_s = _REASON_CHANGE_INTERVAL_S
        if sent_state is self.state and now_s - self._last_sent_s < interval_s:
            return None
        self._last_sent, self._last_sent_s = (self.state, self._reason), now_s
        if self.state is State.BLIND:
            return StatusAlert("critical", f"CANNOT SEE fire: {self._reason}")
        if self.state is State.DEGRADED:
            return StatusAlert("warning", f"Fire watch degraded: {self._reason}")
        if sent_state in (State.BLIND, State.DEGRADED):
            return StatusAlert("notice", "Fire watch can see again")
        return StatusAlert("info", "Fire watch running")

    def _update_state(self) -> None:
        """Select the worst state that, with all worse states, passes the debounce rule."""
        states: set[State] = set()
        for state in (State.BLIND, State.DEGRADED, State.OK):
            states.add(state)
            samples = [
                (duration_s, health)
                for _, duration_s, health in self._samples
                if health.state in states
            ]
            is_ongoing = self.state in states and samples
            if is_ongoing or sum(duration_s for duration_s, _ in samples) >= _DEBOUNCE_WINDOW_S / 2:
                reasons = [health.reason for _, health in samples if health.state is state]
                self.state, self._reason = state, (reasons or [samples[-1][1].reason])[-1]
                return
