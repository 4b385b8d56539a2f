"""What a threshold would mean on the ward: how many alerts, how many events caught, and how early."""

from typing import Any

import numpy as np

from app.cards.trial import Trial
from app.kernels import Array
from app.timeline.clock import DAY, HOUR, spoken_duration

_LABELLED = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)
_DELAYS = (0, 1, 2, 3, 6)  # steps between a patient's examples


class Ward:
    """A trial as time passes. An alert is one unbroken stretch at or above the threshold, once it has lasted `tau`."""

    def __init__(self, trial: Trial) -> None:
        self._trial, self._as_of, follow_up = trial, trial.histories.as_of, trial.outcomes.follow_up
        same = np.append(False, (np.diff(trial.histories.patient) == 0) & (np.diff(trial.repeat) == 0))
        gaps = np.diff(self._as_of, prepend=0)
        self._step = int(np.median(gaps[same & (gaps > 0)])) if (same & (gaps > 0)).any() else None
        self._follows, self._patients = same & (gaps <= 1.5 * (self._step or 0)), np.count_nonzero(~same)
        self._due, self._onset = trial.truth == 0, follow_up.until if follow_up else None

        self._days = None
        if watched := self._step or trial.outcomes.horizon:
            left = np.maximum(follow_up.until - self._as_of, 0) if follow_up else np.full(len(gaps), watched)
            self._days = np.minimum(left, watched).sum() / DAY
        # Without times, a stretch of examples that have the label is one event.
        continues = same & (np.diff(follow_up.until, prepend=0) == 0) if follow_up else self._follows
        self._event = (self._due & ~(continues & np.roll(self._due, 1))).cumsum() - 1
        self.events = int(self._event[-1] + 1)

    def by_threshold(self, chosen: float | None) -> list[dict[str, Any]]:
        trial = self._trial
        rows = [{"threshold": chosen, "chosen": True, **self._alerting(trial.label == 0)}]
        if trial.usable.any():
            cuts = np.quantile(trial.risk[trial.usable], 1 - np.array(_LABELLED), method="higher")
            for cut in {float(f"{cut:.3g}") for cut in cuts}:
                if (flagged := trial.usable & (trial.risk >= cut)).sum() >= 5:
                    rows.append({"threshold": cut, "chosen": False, **self._alerting(flagged)})
        return sorted(rows, key=lambda row: (row["labelled"], -(row["threshold"] or 0)))

    def by_delay(self) -> list[dict[str, Any]]:
        """At the model's own threshold."""
        delays = [steps * self._step for steps in _DELAYS] if self._step else []
        return [
            {
                "tau": spoken_duration(tau) if tau else "none",
                "tau_hours": tau / HOUR,
                **self._alerting(self._trial.label == 0, tau),
            }
            for tau in delays
        ]

    def _alerting(self, flagged: Array, tau: int = 0) -> dict[str, Any]:
        begins = flagged & ~(self._follows & np.roll(flagged, 1))
        began = np.append(self._as_of[begins], 0)[begins.cumsum() - 1]
        active = flagged & (self._as_of - began >= tau)
        fires = active & (begins | ~np.roll(active, 1))
        alert, alerts = np.where(active, fires.cumsum() - 1, -1), int(fires.sum())
        return {
            "labelled": active.mean(),
            "alerts_per_100_patients": 100 * alerts / self._patients,
            "alerts_per_100_patient_days": 100 * alerts / self._days if self._days else None,
            **alert_figures(alert, self._as_of[fires], np.where(self._due, self._event, -1), self.events, self._onset),
        }


def alert_figures(alert: Array, fired_at: Array, event: Array, events: int, onset: Array | None) -> dict[str, Any]:
    """For moments in order of patient and time: the alert in force at each, and the event that is due, or -1."""
    warning = np.flatnonzero((alert >= 0) & (event >= 0))
    first = warning[np.diff(event[warning], prepend=-1) != 0]
    found: dict[str, Any] = {
        "alerts_followed_by_event": len(np.unique(alert[warning])) / len(fired_at) if len(fired_at) else None,
        "events_caught": len(first) / events if events else None,
        "lead_hours": None,
    }
    if onset is not None and len(first):
        quartiles = np.quantile((onset[first] - fired_at[alert[first]]) / HOUR, [0.25, 0.5, 0.75])
        found["lead_hours"] = dict(zip(("low", "median", "high"), quartiles.tolist(), strict=True))
    return found
