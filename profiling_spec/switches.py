"""The environment variables that steer profspec itself and are not keys of a profile."""

import os

PREFIX = "PROFSPEC_"
PROFILE_CONFIG = "PROFSPEC_PROFILE_CONFIG"
DISABLE = "PROFSPEC_DISABLE"
LOG = "PROFSPEC_LOG"

TRUE_WORDS = ("1", "true", "yes", "on")
FALSE_WORDS = ("0", "false", "no", "off")


def capture_disabled() -> bool:
    """Whether `PROFSPEC_DISABLE` turns all capture off."""
    return os.environ.get(DISABLE, "").strip().lower() in TRUE_WORDS
