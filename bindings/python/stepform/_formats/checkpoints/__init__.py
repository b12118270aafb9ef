"""Trained policies: one module for each tool, which says what its files hold."""
