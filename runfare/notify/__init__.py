"""Delivery of alerts and digests."""
