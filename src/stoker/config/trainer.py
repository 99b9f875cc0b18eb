"""The types of the `trainer` keys that Lightning does not check, or only once training has begun."""

from collections.abc import Mapping
from typing import Any

from stoker.config.instantiate import check_value

_TYPES = {
    **dict.fromkeys(("max_epochs", "min_epochs", "min_steps", "check_val_every_n_epoch"), int | None),
    **dict.fromkeys(("log_every_n_steps", "num_sanity_val_steps"), int | None),
    **dict.fromkeys(("max_steps", "num_nodes", "accumulate_grad_batches"), int),
    **dict.fromkeys(("enable_progress_bar", "enable_model_summary"), bool | None),
    "rank_timeout": float,
}


def checked_trainer(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {name: check_value(value, _TYPES.get(name, Any), f"trainer.{name}") for name, value in settings.items()}
