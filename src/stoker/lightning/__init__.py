"""The datamodule and the model, and what Lightning's loop lacks: checkpoints, exact resuming and logs."""
