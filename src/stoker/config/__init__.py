"""From overrides and YAML to objects, through Hydra."""
