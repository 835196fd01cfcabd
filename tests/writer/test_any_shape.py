from dataclasses import replace

import pytest
from hypothesis import given
from recordings import cases, record_and_check


@pytest.mark.timeout(900)  # each type and reducer compiles on first use
@given(case=cases())
def test_any_recording_reads_back(path, backend, case):
    record_and_check(path, replace(case, settings=replace(case.settings, backend=backend)))
