"""What a source is, and which of its samples make each split."""
