import pytest


@pytest.mark.parametrize("ppm", [0, 300, -700])
def test_drift_is_corrected_and_the_error_bound_holds_across_a_jump(compile_c, execute, ppm):
    worst, bounded = map(int, execute(compile_c("drifting.c"), ppm).stdout.split())
    assert bounded
    assert worst < 20_000  # Uncorrected, 300 ppm would be 300,000 ns after a second.
