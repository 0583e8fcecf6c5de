"""Finding the device on which the network runs."""

import torch

from spfusion.errors import SpfusionError


def find_device(name: str) -> torch.device:
    """Give the device called `name`; ``auto`` is the first of CUDA, MPS and the CPU."""
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    wanted = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if wanted not in present:
        raise SpfusionError(
            f"network.device: torch {torch.__version__} finds no '{name}' on this machine; "
            f"choose from auto, {', '.join(present)}"
        )
    return torch.device(wanted)
