"""Objectives: where the loss, the data, the penalty and the coordinates meet."""
