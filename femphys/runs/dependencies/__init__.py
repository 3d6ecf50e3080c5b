"""What the output of a model depends on: its code, its values and its files."""
