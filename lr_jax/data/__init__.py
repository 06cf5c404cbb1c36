"""Data: sums of a function over blocks of rows.

A `Matrix` (dense, sparse or categorical) decides how a block multiplies. `PartitionedData` decides
where blocks come from: memory, devices, a stream or several processes. This package knows nothing
about losses, and does not import JAX until it meets a JAX array.
"""
