"""Limits on how fast one key may ask, and how fast one address may try wrong keys. Each process counts alone."""

import time
from math import ceil

from app.errors import TooMany

WRONG_KEYS_A_MINUTE = 600
_MOST_COUNTED = 100_000


class Allowance:
    """A minute's worth may be spent at once, and comes back evenly."""

    def __init__(self, a_minute: int, refusal: str) -> None:
        self._each, self._refusal = 60 / a_minute, refusal
        self._spent_until: dict[str, float] = {}

    def check(self, who: str) -> None:
        if (wait := self._spent_until.get(who, 0) + self._each - 60 - time.monotonic()) > 0:
            raise TooMany(self._refusal, ceil(wait))

    def spend(self, who: str) -> None:
        if len(self._spent_until) > _MOST_COUNTED:
            self._spent_until = {}
        self._spent_until[who] = max(self._spent_until.get(who, 0), time.monotonic()) + self._each


class Rates:
    def __init__(self, requests_a_minute: int) -> None:
        setting = "which is the limit that WARDCAST_MAX_REQUESTS_A_MINUTE sets"
        self.requests = Allowance(requests_a_minute, f"This key is over {requests_a_minute:,} a minute, {setting}.")
        self.wrong_keys = Allowance(WRONG_KEYS_A_MINUTE, "Too many wrong keys have come from this address.")
