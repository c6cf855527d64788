"""One module for each price source."""
