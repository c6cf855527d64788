"""Trainers' config files. To add a trainer, write a module with a `TRAINER` and list it in `read.py`."""
