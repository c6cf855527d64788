"""When a change is worth a message."""
