"""A bundle on disk: its files, and opening it whole or not at all."""

import hashlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import msgspec

from igserve.runtime.bundle.manifest import FORMAT_VERSION, Manifest, TaskName
from igserve.runtime.errors import BundleError

MANIFEST = "manifest.json"
WEIGHTS = "weights.safetensors"
SENTENCE_WEIGHTS = "sentence_head.safetensors"
TOKENIZER = "tokenizer.json"
EMBED_GRAPH = "embed.onnx"
ENCODE_GRAPH = "encode.onnx"
TORCHSCRIPT = "torchscript.pt"  # optional, as Torch is retiring the format
CONFIG = "config.json"  # for a model that runs in transformers, and for Optimum
WHOLE_GRAPH, TOKENIZER_CONFIG = "model.onnx", "tokenizer_config.json"  # for Optimum alone
ONNX_FILES = (EMBED_GRAPH, f"{EMBED_GRAPH}.data", ENCODE_GRAPH, f"{ENCODE_GRAPH}.data")
SERVED_FILES = (WEIGHTS, SENTENCE_WEIGHTS, TOKENIZER, *ONNX_FILES, TORCHSCRIPT)
FILES = (*SERVED_FILES, WHOLE_GRAPH, CONFIG, TOKENIZER_CONFIG)

ReadFile = Callable[[str], bytes]  # one of a bundle's, by name


@dataclass(frozen=True)
class Bundle:
    folder: Path
    manifest: Manifest
    hash: str  # of the manifest, which holds every other file's

    @property
    def name(self) -> str:
        return self.folder.name

    def read(self, name: str) -> bytes:
        """Models are loaded from these bytes, and never map a file, which could be overwritten under them."""
        try:
            data = (self.folder / name).read_bytes()
        except FileNotFoundError as error:
            raise BundleError(f"the bundle {self.folder} has no {name}") from error
        if hashlib.sha256(data).hexdigest() != self.manifest.files.get(name):
            raise BundleError(f"the bundle {self.folder} changed while it was loaded: {name} does not match its hash")
        return data

    def is_still_on_disk(self) -> bool:
        file = self.folder / MANIFEST
        return file.is_file() and hashlib.sha256(file.read_bytes()).hexdigest() == self.hash

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / MANIFEST).is_file():
            cause = f"it has no {MANIFEST}; `igserve export` makes bundles" if folder.exists() else "no such folder"
            raise BundleError(f"{folder} is not a bundle: {cause}")
        encoded = (folder / MANIFEST).read_bytes()
        manifest = _decode(encoded, folder)
        hashes = _hashes(folder)
        for name in FILES:
            if name not in hashes and name in (WEIGHTS, TOKENIZER, *manifest.files.keys() & ONNX_FILES):
                raise BundleError(f"the bundle {folder} is damaged: {name} is missing")
            is_ours = name in (*SERVED_FILES, *manifest.files)  # a config.json may be a user's own
            if name in hashes and is_ours and hashes[name] != manifest.files.get(name):
                raise BundleError(f"the bundle {folder} is damaged: {name} does not match its hash")
        # A link keeps its own name, so that `current -> v2` is served as "current".
        named = folder.resolve() if folder.name in ("", "..") else folder
        return cls(named, manifest, hashlib.sha256(encoded).hexdigest())


def seal(folder: Path, manifest: Manifest) -> Manifest:
    """Write the manifest, with the hashes of the files that are now in the folder."""
    sealed = replace(manifest, files=_hashes(folder))
    (folder / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(sealed)) + b"\n")
    return sealed


@dataclass
class _Versioned:
    format_version: int
    task: str | None = None


def _decode(encoded: bytes, folder: Path) -> Manifest:
    try:
        versioned = msgspec.json.decode(encoded, type=_Versioned)
        if not 1 <= (version := versioned.format_version) <= FORMAT_VERSION:
            raise BundleError(
                f"the bundle {folder} has format {version}, and this igserve reads up to {FORMAT_VERSION}"
            )
        manifest = msgspec.json.decode(encoded, type=Manifest)
        return manifest if versioned.task else replace(manifest, task=_implied_task(manifest))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise BundleError(f"the bundle {folder} is damaged: {MANIFEST}: {error}") from error


def _implied_task(manifest: Manifest) -> TaskName:
    """Of a bundle from before 0.4, which names none."""
    if manifest.activation == "softmax":
        return "single_label"
    return "multi_label" if manifest.activation == "sigmoid" and len(manifest.labels) > 1 else "score"


def _hashes(folder: Path) -> dict[str, str]:
    def digest(name: str) -> str:
        with (folder / name).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    names = [name for name in FILES if (folder / name).is_file()]
    with ThreadPoolExecutor() as pool:
        return dict(zip(names, pool.map(digest, names), strict=True))
