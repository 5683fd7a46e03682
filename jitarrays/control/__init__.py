"""Loops and branches whose conditions differ from lane to lane, and what only their bodies need."""
