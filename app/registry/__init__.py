"""The only code that touches `models/`.

`NAME/VERSION/` never changes once it has appeared. `NAME/state.json` says which version is live.
"""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from filelock import FileLock
from pydantic import BaseModel, TypeAdapter, ValidationError

from app.errors import Conflict, InvalidInput, NotFound, Unavailable
from app.methods.model import Model
from app.private import private_folder
from app.registry import files
from app.registry.files import Manifest

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}"
_REFERENCE = re.compile(rf"({NAME_PATTERN})(?:@([0-9]{{1,9}}))?")
Watch = Literal["off", "silent", "on"]
_DURATION = TypeAdapter(timedelta)


class _State(BaseModel):
    """The defaults stand until a file says otherwise, so a first version is live the moment it appears."""

    live: int | None = 1
    previous: list[int] = []
    retired: list[int] = []
    watch: dict[int, Watch] = {}  # these two override a version's spec
    tau: dict[int, timedelta] = {}


@dataclass(frozen=True, eq=False)
class Served:
    manifest: Manifest
    model: Model


class Registry:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()
        self._load = lru_cache(maxsize=32)(self._read)
        self._specified = lru_cache(maxsize=1024)(self._read_specified)
        self._path = lru_cache(maxsize=256)(lambda *parts: root.joinpath(*map(str, parts)))

    def publish(self, model: Model, manifest: Manifest, card: dict[str, Any]) -> Manifest:
        """Add the next version. A job that is run again gets back the version that it added before."""
        (folder := private_folder(self._root) / manifest.name).mkdir(exist_ok=True)
        with self._locked(manifest.name), TemporaryDirectory(prefix=".new-", dir=folder) as staging:
            for left in set(folder.glob(".new-*")) - {Path(staging)}:  # by a worker that was killed
                shutil.rmtree(left)
            earlier = self._manifests(manifest.name)
            if same_job := [other for other in earlier if other.training == manifest.training]:
                return same_job[0]
            self.refuse_other_task(manifest.name, manifest.task)
            version = max(self._versions(manifest.name), default=0) + 1
            numbered = manifest.model_copy(update={"version": version})
            written = files.write(Path(staging) / "version", model, numbered, card)
            files.move(Path(staging) / "version", folder / str(version))
        return written

    def refuse_other_task(self, name: str, task: str) -> None:
        if other := next((manifest.task for manifest in self._manifests(name) if manifest.task != task), None):
            raise Conflict(f"'{name}' is the name of a model for {other}. Choose another name.")

    def get(self, reference: str, retired_too: bool = False) -> Served:
        """`NAME` or `NAME@VERSION`. It reads the state each time, so a promotion needs no restart."""
        name, version = self._resolved(reference, retired_too)
        try:
            stamp = self._path(name, version, files.MANIFEST).stat().st_mtime_ns
        except OSError:
            self._existing(name, version)
            stamp = 0
        return self._load(name, version, stamp)

    def card(self, reference: str) -> tuple[Manifest, dict[str, Any]]:
        name, version = self._resolved(reference, retired_too=True)
        self._existing(name, version)
        return files.read_card(self._root / name / str(version))

    def _resolved(self, reference: str, retired_too: bool) -> tuple[str, int]:
        name, version = _parse(reference)
        state = self._state(name)
        if (version := state.live if version is None else version) is None:
            raise Conflict(f"'{name}' has no live version. Promote one.")
        if version in state.retired and not retired_too:
            raise Conflict(f"{name}@{version} is retired.")
        return name, version

    def names(self) -> list[str]:
        return sorted(path.name for path in self._root.glob("[!.]*") if self._versions(path.name))

    def describe(self, reference: str) -> dict[str, Any]:
        name, only = _parse(reference)
        self._existing(name, only)
        try:
            state, manifests = self._state(name), {manifest.version: manifest for manifest in self._manifests(name)}
        except Unavailable:  # a list of models must not fail on one of them
            state, manifests = _State(live=None), {}

        def described(version: int) -> dict[str, Any]:
            if version not in manifests:
                return {"version": version, "state": "damaged"}
            standing = "live" if version == state.live else "retired" if version in state.retired else "waiting"
            mode, tau = self._watch(name, version, state)
            watch = {"state": standing, "watch": mode, "tau": _DURATION.dump_python(tau, mode="json")}
            return manifests[version].model_dump(mode="json", exclude={"checksums"}) | watch

        versions = [described(version) for version in self._versions(name) if only in (None, version)]
        task = next((manifest.task for manifest in manifests.values()), None)
        previous = next((version for version in state.previous[::-1] if version not in state.retired), None)
        return {"name": name, "task": task, "live": state.live, "previous": previous, "versions": versions}

    def promote(self, reference: str) -> None:
        """Without a version: the newest."""
        name, version = _parse(reference)
        with self._changing(name, version) as state:
            self._make_live(state, name, version or self._versions(name)[-1], remember=True)

    def roll_back(self, name: str) -> None:
        name, _ = _parse(name)
        with self._changing(name, None) as state:
            state.previous = [version for version in state.previous if version not in state.retired]
            if not state.previous:
                raise Conflict(f"'{name}' has no earlier live version to go back to.")
            self._make_live(state, name, state.previous.pop(), remember=False)

    def retire(self, reference: str) -> None:
        """Without a version: the live one. No other takes its place unasked."""
        name, version = _parse(reference)
        with self._changing(name, version) as state:
            if (version := version or state.live) is None:
                raise Conflict(f"'{name}' has no live version.")
            state.retired = sorted({*state.retired, version})
            state.live = None if state.live == version else state.live

    def set_watch(self, reference: str, mode: Watch, tau: timedelta | None = None) -> None:
        """Without a version: the live one. Only one version of a name is `on`."""
        name, version = self._resolved(reference, retired_too=mode == "off")
        with self._changing(name, version) as state:
            if mode != "off" and not self._read(name, version).model.ranked:
                raise Conflict(f"{name}@{version} has no label to warn of. Train it with `positive`.")
            if mode == "on":
                state.watch |= dict.fromkeys(self._on(name, state), "off")
            state.watch[version] = mode
            state.tau |= {} if tau is None else {version: tau}

    def watched(self, name: str) -> list[tuple[str, Watch, timedelta]]:
        """Each version that is not `off`, with its delay."""
        state = self._state(name)
        found = [(f"{name}@{version}", *self._watch(name, version, state)) for version in self._versions(name)]
        return [one for one in found if one[1] != "off"]

    def shown(self, name: str) -> str | None:
        """The version for clinicians: the one that is `on`, else the live one unless it runs silently."""
        state = self._state(name)
        live = [state.live] if state.live and self._watch(name, state.live, state)[0] == "off" else []
        return next((f"{name}@{version}" for version in (*self._on(name, state), *live)), None)

    def _on(self, name: str, state: _State) -> list[int]:
        return [version for version in self._versions(name) if self._watch(name, version, state)[0] == "on"]

    def _watch(self, name: str, version: int, state: _State) -> tuple[Watch, timedelta]:
        """A spec's `on` runs silently until its version goes live."""
        try:
            mode, tau = self._specified(name, version)
        except Unavailable:
            mode, tau = "off", timedelta(0)
        mode = state.watch.get(version, "silent" if mode == "on" and version != state.live else mode)
        return "off" if version in state.retired else mode, state.tau.get(version, tau)

    def _read_specified(self, name: str, version: int) -> tuple[Watch, timedelta]:
        spec = files.read_manifest(self._root / name / str(version)).spec
        return spec.get("watch", "off"), _DURATION.validate_python(spec.get("tau", 0))

    def _make_live(self, state: _State, name: str, version: int, remember: bool) -> None:
        self._read(name, version)  # a damaged version must not replace a sound one
        if state.live != version:  # alerts must not stop because another version took over
            on = [other for other in self._on(name, state) if other != version]
            if on or (self._specified(name, version)[0] == "on" and version not in state.watch):
                state.watch |= dict.fromkeys(on, "off")
                state.watch[version] = "on"
        if remember and state.live not in (None, version):
            state.previous = [*state.previous, state.live or 0]
        state.live, state.retired = version, [other for other in state.retired if other != version]

    def _read(self, name: str, version: int, _stamp: int = 0) -> Served:
        return Served(*files.read(self._root / name / str(version)))

    def _versions(self, name: str) -> list[int]:
        return sorted(int(path.name) for path in (self._root / name).glob("[0-9]*") if path.name.isdecimal())

    def _manifests(self, name: str) -> list[Manifest]:
        """The readable ones: one damaged version must not hide the rest."""
        found = []
        for version in self._versions(name):
            try:
                found.append(files.read_manifest(self._root / name / str(version)))
            except Unavailable:
                continue
        return found

    def _existing(self, name: str, version: int | None) -> None:
        if not (versions := self._versions(name)):
            raise NotFound(f"There is no model named '{name}'.")
        if version is not None and version not in versions:
            raise NotFound(f"'{name}' has no version {version}.")

    def _state(self, name: str) -> _State:
        try:
            return _State.model_validate_json(self._path(name, "state.json").read_bytes())
        except FileNotFoundError:
            return _State()
        except (OSError, ValidationError):
            raise Unavailable(f"The file that says which version of '{name}' is live is damaged.") from None

    def _locked(self, name: str) -> FileLock:
        return FileLock(self._root / name / ".lock")

    @contextmanager
    def _changing(self, name: str, version: int | None) -> Iterator[_State]:
        self._existing(name, version)
        with self._locked(name):
            yield (state := self._state(name))
            files.save(self._root / name / ".state.json", state.model_dump_json().encode())
            files.move(self._root / name / ".state.json", self._root / name / "state.json")


def _parse(reference: str) -> tuple[str, int | None]:
    if not (found := _REFERENCE.fullmatch(reference)):
        raise InvalidInput("A model is given as NAME or NAME@VERSION.")
    return found[1], int(found[2]) if found[2] else None
