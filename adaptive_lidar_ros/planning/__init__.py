"""Where to aim: one planner a file."""
