"""Values and reference ranges as laboratory systems write them in messages."""

import re

from app.timeline.records import COMPARATORS

_NUMBER = r"[+-]?(?:\d{1,20}(?:\.\d{0,30})?|\.\d{1,30})(?:[eE][+-]?\d(?!\d))?"
_SIGN = r"<=|>=|<|>"
_VALUE = re.compile(rf"({_SIGN}|=)?\s*({_NUMBER})", re.ASCII)
_UNIT = r"(?:\s*[a-zA-Z%/µμ].*|\s+10[*^].*)?"
_BETWEEN = re.compile(rf"({_NUMBER})\s*(?:-|_|to)\s*({_NUMBER}){_UNIT}", re.ASCII | re.IGNORECASE)
_BOUND = re.compile(rf"({_SIGN})\s*({_NUMBER}){_UNIT}", re.ASCII)
_TYPOGRAPHY = str.maketrans({"≤": "<=", "≥": ">=", "\u2013": "-", "\u2212": "-"})


def _plain(text: str, decimal_comma: bool) -> str:
    text = text if text.isascii() else text.translate(_TYPOGRAPHY)
    return text.replace(",", ".") if decimal_comma else text


def quantity(text: str, decimal_comma: bool = False) -> tuple[float, int] | None:
    """A number and its comparator, or None for anything else."""
    if len(text) > 80 or not (found := _VALUE.fullmatch(_plain(text, decimal_comma))):
        return None
    return float(found[2]), 0 if found[1] in (None, "=") else COMPARATORS.index(found[1])


def reference_range(text: str, decimal_comma: bool = False) -> tuple[float | None, float | None]:
    """The lower and upper limits. Words, and limits in the wrong order, give none."""
    text = _plain(text, decimal_comma).strip("[]() ") if len(text) <= 200 else ""
    if found := _BETWEEN.fullmatch(text):
        low, high = float(found[1]), float(found[2])
        return (low, high) if low <= high else (None, None)
    if found := _BOUND.fullmatch(text):
        return (float(found[2]), None) if ">" in found[1] else (None, float(found[2]))
    return None, None
