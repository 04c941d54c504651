"""`pytest --profile-config P`. pytest imports this module on every start, so it only declares the flags."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("profspec")
    group.addoption(
        "--profile-config",
        dest="profspec_profile",
        metavar="PROFILE",
        help="make each test a run under this profile, list the slowest with their cause, and check its budgets",
    )
    group.addoption("--profspec-output", metavar="FILE", help="keep the bundle in this new file")
    group.addoption(
        "--profspec-slowest", type=int, default=5, metavar="N", help="how many tests to list (default: 5)"
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.option.profspec_profile is not None:
        from profspec.integrations._profiled_tests import ProfiledTests

        config.pluginmanager.register(ProfiledTests(config), "profspec-profiled-tests")
    elif config.option.profspec_output is not None:
        raise pytest.UsageError("--profspec-output needs --profile-config")
