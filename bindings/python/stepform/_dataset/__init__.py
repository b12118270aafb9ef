"""Turns sources into episodes, and runs work over them within a memory budget."""
