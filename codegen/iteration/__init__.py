"""Running loops over whole arrays: as one kernel, or by repeating the plan of the body."""
