"""Images, videos, masks and boxes that put off decoding and apply all their geometry at once."""
