"""The HTML digest: its sections and their charts."""
