from mothtrap.backoff import ExponentialBackoff


def test_delay_doubles_up_to_the_maximum_and_restarts_after_reset():
    backoff = ExponentialBackoff(initial_delay_s=1, max_delay_s=5)
    assert [backoff.next_delay_s() for _ in range(5)] == [1, 2, 4, 5, 5]
    backoff.reset()
    assert backoff.next_delay_s() == 1
