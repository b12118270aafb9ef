"""Turns files into episodes."""
