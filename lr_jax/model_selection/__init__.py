"""Many fits to one problem: along a path of penalties, across folds, and on resamples."""
