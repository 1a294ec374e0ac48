import numpy as np
import pytest

from mothtrap.events.batching import Batcher, UnsortedEventsError
from mothtrap.kernels.events import join_events, make_events


def create_events(t_us):
    return make_events(np.arange(len(t_us)) % 1000, 0, 1, t_us)


def run_batcher(events, chunk_count=1):
    batcher = Batcher(10_000_000)
    batches = [batch for chunk in np.array_split(events, chunk_count) for batch in batcher.add_events(chunk)]
    return batcher, [*batches, *batcher.flush()]


@pytest.mark.parametrize("chunk_count", [1, 700])
@pytest.mark.parametrize("offset_us", [-1_000_000, -40_000, 40_000, 10**12])
@pytest.mark.parametrize("indices", [[5], [1000, 1001, 1002], [40, 1999, 2000, 4990]])
def test_stray_timestamps_are_dropped_and_counted(chunk_count, offset_us, indices):
    events = create_events(2_000_000 + 50 * np.arange(5000))
    expected = np.delete(events, indices)
    events["t"][indices] += offset_us
    batcher, batches = run_batcher(events, chunk_count)
    assert (batcher.stray_event_count, batcher.clock_jump_count) == (len(indices), 0)
    assert [batch.start_us for batch in batches] == [2_000_000, 2_100_000, 2_200_000]
    assert np.array_equal(join_events([batch.events for batch in batches]), expected)


def test_gaps_and_clock_jumps_lose_no_event():
    t_us = np.concatenate([5_000_000 + np.arange(100), 5_050_000 + 70_000 * np.arange(50), np.arange(100)])
    batcher, batches = run_batcher(create_events(t_us), 9)
    assert (batcher.stray_event_count, batcher.clock_jump_count, batcher.max_time_step_us) == (0, 1, 1)
    assert np.concatenate([batch.events["t"] for batch in batches]).tolist() == t_us.tolist()


def test_batch_with_one_timestamp_keeps_time_step():
    _, batches = run_batcher(create_events(np.arange(0, 105_000, 20) // 10_000 * 10_000))
    assert [batch.time_step_us for batch in batches] == [10_000, 10_000]


def test_shuffled_events_are_rejected():
    with pytest.raises(UnsortedEventsError, match="out of order"):
        run_batcher(create_events(np.random.default_rng(0).integers(10**7, size=5000)))


@pytest.mark.parametrize("step_us", [1000, 3000, 10_000])
def test_coarse_timestamps_are_measured_and_dithered_within_their_batch(step_us):
    batcher, batches = run_batcher(create_events(np.arange(0, 300_000, 20) // step_us * step_us))
    assert [batch.time_step_us for batch in batches] == [step_us] * 3 == [batcher.max_time_step_us] * 3
    for batch in batches:
        t_us = batch.events["t"] - batch.start_us
        assert (np.diff(t_us, prepend=0, append=99_999) >= 0).all()
        assert np.bincount(t_us // 5000, minlength=20).min() > 100
