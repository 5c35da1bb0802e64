"""Races of jaxstat against its peers. `python -m benchmarks.race` runs the sampling race."""
