"""The answer, put into words, JSON and pages."""
