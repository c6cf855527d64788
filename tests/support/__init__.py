"""Servers, builders and paths that tests share."""
