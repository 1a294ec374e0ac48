import os

import numpy as np
import pytest

from mothtrap.events.stream_decoder import StreamDecoder
from mothtrap.kernels.events import Sensor
from tests.support.event_words import decode_evt2_reference, decode_evt3_reference

HD = Sensor(1280, 720)
FUZZ_SEEDS = range(int(os.environ.get("MOTHTRAP_FUZZ_SEEDS", "12")))


def decode(encoding, data, chunk_bytes=None, sensor=HD):
    decoder, chunk_bytes = StreamDecoder(encoding, sensor), chunk_bytes or len(data)
    return [
        event
        for offset in range(0, len(data), chunk_bytes)
        for event in decoder.feed(data[offset : offset + chunk_bytes]).tolist()
    ]


def decode_evt3(text, chunk_bytes=None):
    return decode("EVT3", np.array([int(word, 16) for word in text.split()], "<u2").tobytes(), chunk_bytes)


def make_random_sensor(rng):
    return Sensor(*rng.integers(1, 2048, 2).tolist()) if rng.random() < 0.5 else HD


def test_random_evt3_words_match_reference_for_any_chunk_size():
    for seed in FUZZ_SEEDS:
        rng = np.random.default_rng(seed)
        size, sensor = rng.integers(1, 3000), make_random_sensor(rng)
        word_types = rng.choice(16, size, p=rng.dirichlet(np.full(16, rng.choice([0.1, 1]))))
        word_types[np.isin(word_types, (4, 5)) & (rng.random(size) < rng.choice([0, 0.99]))] = 2
        words = np.append(
            0x8000, word_types << 12 | rng.integers(4096, size=size) | rng.choice([0, 0xFFF], p=[0.9, 0.1])
        )
        words = words[rng.integers(2) :].astype("<u2")
        chunk_bytes = rng.choice([1, 7, 1001, 10_000])
        assert decode("EVT3", words.tobytes(), chunk_bytes, sensor) == decode_evt3_reference(words.tolist(), *sensor), (
            seed
        )


@pytest.mark.parametrize("encoding", ["EVT2", "EVT2.1", "EVT2.1 legacy"])
def test_random_evt2_words_match_reference_for_any_chunk_size(encoding):
    for seed in FUZZ_SEEDS:
        rng = np.random.default_rng(seed)
        size, sensor = rng.integers(1, 300), make_random_sensor(rng)
        headers = rng.choice([0, 0, 1, 1, 8, 10, 14, 5], size) << 28 | rng.integers(1 << 28, size=size)
        masks = np.ones(size, int) if encoding == "EVT2" else rng.integers(1 << 32, size=size)
        columns = {"EVT2": [headers], "EVT2.1": [masks, headers], "EVT2.1 legacy": [headers, masks]}[encoding]
        actual = decode(encoding, np.column_stack(columns).astype("<u4").tobytes(), rng.choice([3, 50, 10_000]), sensor)
        assert actual == decode_evt2_reference(headers.tolist(), masks.tolist(), *sensor), seed


def test_only_time_high_moves_the_upper_bits():  # expelliarmus issue 19
    assert [t for *_, t in decode_evt3("8001 0001 6FFE 2001 6FFA 2001 6002 2001 8002 2001")] == [8190, 8186, 4098, 8192]


def test_triggers_and_monitoring_words_are_skipped():  # expelliarmus issues 18 and 8
    decoder = StreamDecoder("EVT3", HD)
    words = np.array([0x8000, 0x0005, 0xA101, 0xE014, 0xF123, 0x7002, 0x2807, 0xA100], "<u2")
    assert decoder.feed(words.tobytes()).tolist() == [(7, 5, 1, 0)]
    assert (decoder.trigger_count, decoder.reserved_word_count) == (2, 0)


def test_vector_run_may_end_without_vector_8():  # openeb issue 111
    expected = [(0, 0, 0, 1), (10, 0, 0, 1), (1, 0, 0, 1044480)]
    assert decode_evt3("8000 6001 0000 2000 300A 4001 4000 80FF 2001") == expected


def test_padding_is_skipped_and_counted():  # event_camera_renderer issue 8
    decoder = StreamDecoder("EVT3", HD)
    words = np.array([0x8000, 0x0005, 0x9999, 0x9999, 0x2007], "<u2")
    assert decoder.feed(words.tobytes()).tolist() == [(7, 5, 0, 0)]
    assert decoder.reserved_word_count == 2


def test_sensor_time_is_not_shifted():  # openeb issue 108
    assert decode_evt3("8623 68F0 0001 2001") == [(1, 1, 0, 6437104)]


@pytest.mark.parametrize("chunk_bytes", [1, 2, 100])
def test_time_is_continuous_across_wraps_and_chunks(chunk_bytes):  # neuromorphic-drivers issue 1
    times = [t for *_, t in decode_evt3("8FFF 0001 2001 8000 2001 8800 8FFF 8000 6001 2001", chunk_bytes)]
    assert times == [2**24 - 4096, 2**24, 2**25 + 1]


def test_small_time_high_decrease_is_not_a_wraparound():
    assert [t for *_, t in decode_evt3("8005 0001 2001 8004 2001 8006 2001")] == [5 * 4096, 4 * 4096, 6 * 4096]


def test_evt2_axes_and_time_match_format_specification():  # evlib pull request 49
    words = [0x80000002, 0x10000000 | 5 << 22 | 639 << 11 | 7, 0x8FFFFFFF, 0x80000000, 1 << 22]
    assert decode("EVT2", np.array(words, "<u4").tobytes()) == [(639, 7, 1, 133), (0, 0, 0, 2**34 + 1)]


def test_out_of_bounds_events_are_dropped_and_counted():
    decoder = StreamDecoder("EVT3", HD)
    words = np.array([0x8000, 0x0801, 0x2500, 0x34FE, 0x4007, 0x02D0, 0x2001], "<u2")
    assert decoder.feed(words.tobytes()).tolist() == [(1278, 1, 0, 0), (1279, 1, 0, 0)]
    assert decoder.out_of_bounds_count == 3


def test_long_vector_run_does_not_overflow_to_column_zero():
    assert len(decode_evt3("8000 0001 3000" + " 4001" * 6000)) == 107


def test_dat_time_wraps_after_71_minutes():
    words = np.array([2**32 - 1, 3 | 4 << 14 | 1 << 28, 2, 5], "<u4")
    assert decode("DAT", words.tobytes(), 3) == [(3, 4, 1, 2**32 - 1), (5, 0, 0, 2**32 + 2)]
