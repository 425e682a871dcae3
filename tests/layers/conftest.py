"""Fixtures for the tests of the kernels."""

import pytest

from charlm.layers import compiled


@pytest.fixture
def every_thread():
    """The kernels use as many threads as they are given, however busy the machine is."""
    share_cores = compiled.extension.share_cores if compiled.PATHS != ["numpy"] else lambda share: None
    share_cores(False)
    yield
    share_cores(True)
