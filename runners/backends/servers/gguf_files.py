"""Finds the GGUF file that llama.cpp serves, and keeps those that we make in a cache."""

import logging
import mmap
import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path

from filelock import FileLock

from runners.backends.servers.conversion import VERSION, Conversion
from runners.common.digests import digest
from runners.common.errors import InputError
from runners.common.local_files import local_identity
from runners.common.serving_engines import LLAMA_CPP
from runners.models.checkpoint import Checkpoint

log = logging.getLogger(__name__)
_QUANTIZER = "llama-quantize"
_TEMPLATE_KEY = b"tokenizer.chat_template"
_METADATA_BYTES = 64 * 2**20  # The largest vocabularies take a quarter of this.


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dllm-search", "gguf")


def served_file(weights: str, commit: str | None, quantization: str | None) -> Path:
    """Return the GGUF file for a checkpoint or for another GGUF file. It is made if need be."""
    if (path := Path(weights)).is_file():
        key = local_identity(path)
    else:
        find = partial(Checkpoint.find, weights, commit)  # A restart should not ask the hub.
        key = digest([VERSION, commit or find().commit or local_identity(find().folder)])
        path = _cached(f"{path.name}-{key}.gguf", lambda to: Conversion(find()).write(to))
    if quantization is None:
        return path
    name = f"{Path(weights).name}-{quantization}-{digest([key, LLAMA_CPP.version()])}.gguf"
    return _cached(name, partial(_quantize, path, quantization))


def check_is_gguf(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise InputError(f"{path} is not a GGUF file.")


def has_chat_template(path: Path) -> bool:
    """Look for its key. The gguf package would first spend seconds on the vocabulary."""
    check_is_gguf(path)
    key = len(_TEMPLATE_KEY).to_bytes(8, "little") + _TEMPLATE_KEY
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(key, 0, _METADATA_BYTES) >= 0


def _cached(name: str, write: Callable[[Path], None]) -> Path:
    path = cache_folder() / name
    if path.exists():
        return path
    unfinished = path.with_suffix(".part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                log.info("Writing %s.", path)
                try:
                    write(unfinished)
                    unfinished.replace(path)
                finally:
                    unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error}. XDG_CACHE_HOME chooses another folder."
        ) from None
    return path


def _quantize(source: Path, quantization: str, target: Path) -> None:
    LLAMA_CPP.require(_QUANTIZER)
    command = [_QUANTIZER, str(source.absolute()), str(target), quantization]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        last = "\n  ".join(done.stderr.strip().splitlines()[-4:])
        raise InputError(f"{_QUANTIZER} could not make {quantization} of {source}:\n  {last}")
