"""A job as frozen values, and which statistics belong to which column. Nothing here does I/O."""
