"""Support code that knows nothing about models."""
