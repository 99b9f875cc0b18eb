"""What Stoker adds to Lightning's loop: checkpoints, exact resuming and logs."""
