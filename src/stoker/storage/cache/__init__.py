"""The cache: folders that are filled once, single entries, and the room that both may take."""
