"""Files and commands that rent a plan. runfare only prints them."""
