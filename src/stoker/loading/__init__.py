"""From keys to batches on the device: the order, the workers and the transfer."""
