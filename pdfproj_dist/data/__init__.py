"""The clip table, the sources that fill it, and its folds."""
