"""Statistics files: one module for each tool, and the recipe that is recorded with them."""
