import time


def test_sleep():
    began = time.monotonic()
    time.sleep(0.02)
    assert time.monotonic() > began
