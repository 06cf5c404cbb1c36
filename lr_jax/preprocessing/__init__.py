"""Validation and encoding of users' data. Importing these modules does not import JAX.

Arrays, frames and files all become a `Batch`. One pass computes `ColumnStatistics`, from which a
`Schema` and a `TargetEncoder` are fitted. They encode every batch, in fitting and in prediction.
"""
