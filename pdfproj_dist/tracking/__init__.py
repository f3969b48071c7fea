"""Logging runs and models to MLflow."""
