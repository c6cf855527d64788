"""Jinja2 templates and styles for the digest, mail and Slack."""
