"""NumPy, Torch and device arrays."""
