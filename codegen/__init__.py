"""The compiler and runtime. Nothing here knows an array class."""
