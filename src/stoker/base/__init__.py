"""What every layer needs: errors, keyed generators, buffers and ranks."""
