"""The classifier: its design, training, files and uses."""
