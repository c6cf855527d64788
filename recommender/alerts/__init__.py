"""Deciding which changes raise an alert."""
