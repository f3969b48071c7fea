"""What a finished run shows: the report, its figures, the cube's accessor and the served model."""
