import numpy as np

from lr_jax.history import MAX_PENDING_COUNT, HistoryRecorder


def test_single_and_stacked_records_keep_their_order_across_runs():
    recorder, count = HistoryRecorder(), MAX_PENDING_COUNT + 5
    for index in range(count + 1):
        recorder.add_record(index, (-index, 1.0, 2.0 * index), None)
    recorder.update_count, recorder.passes = count, 2.0 * count
    recorder.add_record(0, (-count, 1.0, 0.0), None)  # repeats the end of the first run
    recorder.add_records(np.array([1, 2]), np.array([[-count - 1, 1, 2], [-count - 2, 1, 4]]))
    recorder.add_record(3, (-count - 3, 1.0, 6.0), None)
    history, expected = recorder.to_history(), np.arange(count + 4)
    np.testing.assert_array_equal(history.iteration, expected)
    np.testing.assert_array_equal(history.objective, -expected)
    np.testing.assert_array_equal(history.passes, 2 * expected)
    assert (np.diff(history.seconds) >= 0).all()
