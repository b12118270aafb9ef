"""The jobs: reading, statistics, checks, chunk files and the correlation."""
