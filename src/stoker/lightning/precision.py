"""`trainer.precision=auto`."""

from typing import Literal

import torch


def fastest_precision(device: torch.device) -> Literal["bf16-mixed", "16-mixed", "32-true"]:
    """Mixed precision where the device has instructions for it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        return "bf16-mixed" if generation >= 8 else "16-mixed" if generation == 7 else "32-true"
    features = torch.cpu.get_capabilities() if device.type == "cpu" else {}
    return "bf16-mixed" if features.get("avx512_bf16") or features.get("amx_bf16") else "32-true"
