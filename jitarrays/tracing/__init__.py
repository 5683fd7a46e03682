"""The per-thread context in which array operations are traced. Nothing here knows an array class."""
