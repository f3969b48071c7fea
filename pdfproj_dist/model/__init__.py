"""A trained model: its settings, files and uses."""
