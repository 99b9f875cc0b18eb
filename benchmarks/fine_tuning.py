"""One fine-tuning with timm's recipe, under `DataLoader` and under `stoker.Loader`: its scores, and how long it waits.

Every fourth photograph is held out, and both sides are scored on the same unfused pixels.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data.transforms_factory import create_transform
from torch.utils.data import DataLoader, Subset
from torchvision.datasets import ImageFolder

import stoker
from benchmarks import recipes, report
from stoker.engine.workers import usable_cpus

_HELD_OUT = 4


def trained(loader: DataLoader[Any], classes: int, options: argparse.Namespace) -> tuple[torch.nn.Module, float]:
    """The network, and the share of the time that it waited for batches."""
    device, steps = options.device, options.epochs * len(loader)
    network = timm.create_model(options.model, pretrained=True, num_classes=classes).to(device)
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=steps)
    began, busy = time.perf_counter(), 0.0
    for _ in range(options.epochs):
        for images, labels in loader:
            arrived = time.perf_counter()
            with torch.autocast(device, enabled=device != "cpu"):
                loss = torch.nn.functional.cross_entropy(network(images.to(device)), labels.to(device))
            optimizer.zero_grad()
            torch.autograd.backward(loss)
            optimizer.step()
            schedule.step()
            loss.item()  # waits for the device
            busy += time.perf_counter() - arrived
    return network.eval(), 1 - busy / (time.perf_counter() - began)


@torch.inference_mode()
def accuracy(network: torch.nn.Module, batches: list[Any], device: str) -> float:
    hits = [network(images.to(device)).argmax(1).cpu() == labels for images, labels in batches]
    return torch.cat(hits).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fine_tuning", description=__doc__)
    parser.add_argument("root", type=Path, help="a folder of photographs for each class")
    parser.add_argument("--model", default="resnet18.a1_in1k")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    for name, default in {"side": 96, "batch-size": 32, "epochs": 2, "seeds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options, lines = parser.parse_args(), []
    whole = ImageFolder(options.root, recipes.timm(options.side))
    train = Subset(whole, [index for index in range(len(whole)) if index % _HELD_OUT])
    val = Subset(ImageFolder(options.root, create_transform(options.side)), range(0, len(whole), _HELD_OUT))
    batches = list(DataLoader(val, options.batch_size))
    sides: dict[type, dict[str, Any]] = {
        DataLoader: {"num_workers": usable_cpus(), "persistent_workers": True, "pin_memory": options.device != "cpu"},
        stoker.Loader: {"device": options.device},
    }
    for kind, own in sides.items():
        scores, waits = [], []
        for seed in range(options.seeds):
            torch.manual_seed(seed)
            loader = kind(train, options.batch_size, True, drop_last=True, **own)
            network, waited = trained(loader, len(whole.classes), options)
            scores.append(accuracy(network, batches, options.device))
            waits.append(waited)
        each = ", ".join(f"{score:.3f}" for score in scores)
        lines.append([kind.__name__, each, f"{statistics.mean(scores):.3f}", f"{statistics.median(waits):.1%}"])
    print(report.table(["Loader", "Accuracy of each seed", "Mean", "Waiting share"], lines))


if __name__ == "__main__":
    main()
