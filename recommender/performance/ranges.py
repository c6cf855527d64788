"""How far the model's speed ratios were off on sources that its fit left out, as factors such as 1.3."""

from runfare.catalog.fitted import fitted_constants, workload_classes


def ratio_spread() -> float:
    """Bounds 80% of the errors in the speed ratio of two GPUs."""
    return fitted_constants().ratio_spread


def close_call_spread() -> float:
    """Bounds half of them: a smaller difference between two plans is a coin toss."""
    return fitted_constants().close_call_spread


def class_spread(name: str) -> float:
    """Bounds 80% of them for a workload class."""
    return workload_classes()[name].spread
