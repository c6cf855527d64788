"""The config file, read into settings."""
