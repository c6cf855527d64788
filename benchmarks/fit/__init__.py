"""Fits the speed and memory model to published measurements, and scores it. Run `python -m benchmarks.fit`."""
