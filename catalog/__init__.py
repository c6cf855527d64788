"""The vocabulary: offers, GPUs, models and their data tables."""
