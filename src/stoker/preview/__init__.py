"""The parts of `task=preview`: choose batches, trace their rows through the steps, and draw them on sheets."""
