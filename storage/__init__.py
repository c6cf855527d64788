"""All SQL: migrations, writes, queries and snapshots."""
