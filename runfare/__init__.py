"""The cheapest cloud GPU per training run."""
