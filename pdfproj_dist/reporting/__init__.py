"""What a finished run shows: MLflow, figures, the report and the cube's accessor."""
