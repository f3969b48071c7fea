"""A job: its schema, its plan, and the Dask graph that carries it out."""
