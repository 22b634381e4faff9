"""A Slurm site's accounting records and node list, as a scenario."""
