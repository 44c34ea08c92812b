"""Executors that run a function on many items: serially, in local processes or on Dask."""
