"""Readers for what people already have: trainer configs, training logs and data sets."""
