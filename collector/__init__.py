"""Bytes to offers."""
