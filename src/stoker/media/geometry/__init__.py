"""Where pixels go: the windows that steps describe, and their exact places in a picture."""
