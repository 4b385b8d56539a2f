"""One version on disk: a manifest, the model's JSON and arrays, and its card. Nothing in it is code."""

import hashlib
import os
from pathlib import Path
from typing import Any

import orjson
import safetensors.numpy
from pydantic import BaseModel
from safetensors import SafetensorError

from app.errors import Unavailable
from app.methods.model import Model

FORMAT = 1
MANIFEST, _STRUCTURE, ARRAYS, _CARD = "manifest.json", "model.json", "arrays.safetensors", "card.json"


class Manifest(BaseModel):
    format: int = FORMAT
    name: str
    version: int = 0
    task: str
    method: str
    classes: list[str]
    synthetic: bool
    created_at: str
    training: str  # its job's id
    spec: dict[str, Any]
    cohort: dict[str, Any]
    evaluation: dict[str, Any]
    learned: dict[str, Any]
    checksums: dict[str, str] = {}

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"


def write(folder: Path, model: Model, manifest: Manifest, card: dict[str, Any]) -> Manifest:
    arrays: dict[str, Any] = {}
    contents = {_STRUCTURE: orjson.dumps(model.model_dump(mode="json", context=arrays)), _CARD: orjson.dumps(card)}
    contents[ARRAYS] = safetensors.numpy.save(arrays)
    checksums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    manifest = manifest.model_copy(update={"checksums": checksums})
    folder.mkdir()
    for name, content in (*contents.items(), (MANIFEST, manifest.model_dump_json(indent=2).encode())):
        save(folder / name, content)
    _sync(folder)
    return manifest


def read_manifest(folder: Path) -> Manifest:
    try:
        content = orjson.loads((folder / MANIFEST).read_bytes())
        if content["format"] > FORMAT:
            raise _refusal(folder, "it was written by a later release of Wardcast")
        # A folder that was copied or renamed is known by where it is now.
        return Manifest.model_validate(content | {"name": folder.parent.name, "version": int(folder.name)})
    except (OSError, ValueError, KeyError, TypeError):
        raise _refusal(folder, f"{MANIFEST} is missing or damaged") from None


def read_card(folder: Path) -> tuple[Manifest, dict[str, Any]]:
    manifest = read_manifest(folder)
    return manifest, orjson.loads(_checked(folder, manifest, _CARD))


def _checked(folder: Path, manifest: Manifest, name: str) -> bytes:
    try:
        content = (folder / name).read_bytes()
    except OSError:
        raise _refusal(folder, f"{name} is missing or unreadable") from None
    if hashlib.sha256(content).hexdigest() != manifest.checksums.get(name):
        raise _refusal(folder, f"{name} does not match its checksum")
    return content


def read(folder: Path) -> tuple[Manifest, Model]:
    manifest = read_manifest(folder)
    contents = {name: _checked(folder, manifest, name) for name in (_STRUCTURE, ARRAYS)}
    try:
        arrays = safetensors.numpy.load(contents[ARRAYS])
        return manifest, Model.model_validate(orjson.loads(contents[_STRUCTURE]), context=arrays)
    except (ValueError, LookupError, TypeError, SafetensorError):
        raise _refusal(folder, "its parts do not fit together") from None


def save(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def move(source: Path, target: Path) -> None:
    source.replace(target)
    _sync(target.parent)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _refusal(folder: Path, cause: str) -> Unavailable:
    return Unavailable(f"The model {folder.parent.name}@{folder.name} cannot be used: {cause}.")
