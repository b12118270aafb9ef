"""What any program needs of its system: atomic files, JSON, and threads."""
