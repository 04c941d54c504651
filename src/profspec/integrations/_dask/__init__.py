"""The parts of `profspec.integrations.dask`: one for the client, one for a worker, and the hooks that both use."""
