"""Pure functions: speed, memory, bill, ranking and alert rules. No I/O and no clock."""
