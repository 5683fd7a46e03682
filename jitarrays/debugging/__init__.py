"""Finding the operation that produced a wrong value."""
