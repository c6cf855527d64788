"""Reading price files and other user-saved tables."""
