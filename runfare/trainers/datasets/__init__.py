"""Data sets: `sampling` picks rows from files, `rows` finds their text, `count` turns that into tokens."""
