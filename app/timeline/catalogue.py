"""What codes and units mean. Records are stored as reported, and read through the catalogue."""

import re
import unicodedata
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import PositiveFloat

from app.errors import InvalidInput
from app.stored import Options
from app.timeline.records import LABS, Term
from app.yaml_files import read_yaml


class Scale(Options):
    factor: PositiveFloat = 1.0
    offset: float = 0.0


class Form(Options):
    """Names of a test, and the units that they can be converted from."""

    names: list[str] = []
    units: dict[str, PositiveFloat | Scale] = {}


class CriticalLimits(Options):
    low: float | None = None
    high: float | None = None
    child_low: float | None = None
    child_high: float | None = None
    only_when_new: bool = False


class LabTest(Form):
    unit: str
    range: tuple[float, float] | None = None
    plausible: tuple[float, float] | None = None
    critical: CriticalLimits | None = None
    forms: list[Form] = []


class Meaning(NamedTuple):
    table: str
    kind: str
    code: str
    unit: str = ""
    route: str = ""
    scale: Scale | None = Scale()  # None: the unit cannot be converted
    test: LabTest | None = None
    unit_assumed: bool = False

    @property
    def key(self) -> tuple[str, str, str, str]:
        """Equal for records of the same thing, whatever their letter case."""
        return self.table, self.kind, folded(self.code), _squeezed(self.unit)


def folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _squeezed(unit: str) -> str:
    return folded(unit).replace(" ", "").replace("\N{GREEK SMALL LETTER MU}", "u")


def matches(code: str, wanted: str) -> bool:
    """Letter case does not matter, and `D61*` matches every code that begins with `D61`."""
    code, wanted = folded(code), folded(wanted)
    return code.startswith(wanted[:-1]) if wanted.endswith("*") else code == wanted


class Catalogue(Options):
    tests: dict[str, LabTest]
    unit_spellings: dict[str, list[str]]
    route_spellings: dict[str, list[str]]
    other_specimens: list[str]

    @classmethod
    def load(cls, extension: Path | None = None) -> "Catalogue":
        data = read_yaml(Path(__file__).with_suffix(".yaml"))
        if extension:
            data = _extended(data, read_yaml(extension))
        catalogue = cls.parse(data, "catalogue")
        catalogue._forms  # noqa: B018 (refuses a name that two tests claim)
        return catalogue

    def resolve(self, term: Term) -> Meaning:
        if term.table != LABS:
            return Meaning(term.table, folded(term.kind), term.code, route=self.route(term.route))
        if term.specimen and self._is_not_blood(folded(term.specimen)):
            suffix = f" ({folded(term.specimen)})"
            return Meaning(LABS, "", term.code.removesuffix(suffix) + suffix, term.unit)
        if folded(term.code) not in self._forms:
            return Meaning(LABS, "", term.code, term.unit)
        code, scales = self._forms[folded(term.code)]
        test = self.tests[code]
        if scale := scales.get(self._unit(term.unit)):
            return Meaning(LABS, "", code, test.unit, scale=scale, test=test)
        # With no unit, an alias such as BUN could be on any of its scales; our own code is on ours.
        certain = folded(term.code) == code or set(scales.values()) == {Scale()}
        if not term.unit and certain and test.plausible:
            return Meaning(LABS, "", code, test.unit, test=test, unit_assumed=True)
        return Meaning(LABS, "", term.code, term.unit, scale=None)

    def code(self, name: str) -> str:
        return self._forms[folded(name)][0] if folded(name) in self._forms else name

    def test_key(self, name: str) -> str:
        """Equal for one test under any of its names, and in any unit."""
        return folded(self.code(name))

    def knows(self, name: str) -> bool:
        return folded(name) in self._forms

    def route(self, name: str) -> str:
        return self._routes.get(folded(name), folded(name))

    def knows_route(self, name: str) -> bool:
        return self.route(name) in map(folded, self.route_spellings)

    def _is_not_blood(self, specimen: str) -> bool:
        """The shorter a name, the more exactly it must match: `24hUrine` is urine, and `Serum (U&E)` is not `U`."""
        words = re.findall(r"[^\W\d]+", specimen)
        return any(
            name == specimen or (name in specimen if len(name) > 4 else name in words and len(name) > 2)
            for name in map(folded, self.other_specimens)
        )

    def _unit(self, name: str) -> str:
        return self._units.get(_squeezed(name), _squeezed(name))

    @cached_property
    def _units(self) -> dict[str, str]:
        return {_squeezed(name): _squeezed(unit) for unit, names in self.unit_spellings.items() for name in names}

    @cached_property
    def _routes(self) -> dict[str, str]:
        return {folded(name): folded(route) for route, names in self.route_spellings.items() for name in names}

    @cached_property
    def _forms(self) -> dict[str, tuple[str, dict[str, Scale]]]:
        forms: dict[str, tuple[str, dict[str, Scale]]] = {}
        for code, test in self.tests.items():
            for form in (Form(names=[code, *test.names], units={test.unit: 1.0, **test.units}), *test.forms):
                scales = {
                    self._unit(unit): scale if isinstance(scale, Scale) else Scale(factor=scale)
                    for unit, scale in form.units.items()
                }
                for name in form.names:
                    if forms.setdefault(folded(name), (code, scales)) != (code, scales):
                        raise InvalidInput(f"catalogue.tests.{code}: the name '{name}' already has a meaning")
        return forms


def _extended(base: Any, extension: Any, key: str = "") -> Any:
    """Mappings merge and lists grow; pairs of limits and single values are replaced."""
    if isinstance(base, dict) and isinstance(extension, dict):
        if base.get("unit", extension.get("unit")) != extension.get("unit", base.get("unit")):
            raise InvalidInput(f"catalogue.tests.{key}.unit: a built-in test keeps its unit; add yours to `units`")
        return base | {name: _extended(base.get(name), value, name) for name, value in extension.items()}
    if isinstance(base, list) and isinstance(extension, list) and key not in ("range", "plausible"):
        return base + extension
    return None if extension in ("null", "~") else extension
