"""The serving ops in Torch's own operators, which exporters record in place of the custom ones."""
