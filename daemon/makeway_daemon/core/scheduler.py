"""The one entrance to the core: a partition's scheduler."""
