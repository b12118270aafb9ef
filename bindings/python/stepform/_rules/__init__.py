"""What the data must be like for a recipe's numbers to be right. Every entry point asks here."""
