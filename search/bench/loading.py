"""The memory that loading a checkpoint takes."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from runners.models.checkpoint import Checkpoint
from runners.models.device import choose_device, peak_memory, reset_peak_memory
from runners.models.families import LLADA
from runners.models.family import Family
from runners.models.loading import load_model
from runners.models.transformer import Shape, Transformer
from search.bench.shapes import random_checkpoint, random_model


def peak_over_weights(shape: Shape, device: str, family: Family = LLADA) -> float:
    """Return peak memory while a new process loads a model, as a multiple of its weights.

    The file is in bfloat16, as the released ones are.
    """
    with TemporaryDirectory() as name:
        folder = Path(name)
        network = random_model(shape, folder, torch.device("cpu"), torch.bfloat16, family).network
        assert isinstance(network, Transformer)
        family.save(network, folder / "model.safetensors")
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(_load, random_checkpoint(folder, family), device).result()


def _load(checkpoint: Checkpoint, device: str) -> float:
    place = choose_device(device)
    reset_peak_memory(place)
    before = peak_memory(place)
    network = load_model(checkpoint.folder, device, **checkpoint.options.given_options()).network
    return (peak_memory(place) - before) / sum(weight.nbytes for weight in network.parameters())
