"""Readers of table files, and the model file format."""
