"""How fast a job runs on a GPU, and how much memory it needs."""
