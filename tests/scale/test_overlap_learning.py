"""Stale tokens, corrected as by default, teach as much as fresh ones on the benchmark's task."""

import json
import subprocess
import sys

import pytest

from rlcourse.core import mean_interval
from tests.scale.harness import ROOT


@pytest.mark.verify
def test_on_five_seeds_the_overlapped_run_reaches_the_on_policy_accuracy():
    command = [sys.executable, "-m", "benchmarks.overlap", "--json", "--seeds", "5"]
    found = json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])
    on_policy, overlapped = found["taking turns, learning"], found["overlapped, learning"]
    start, wanted = found["taking turns"]["accuracy"], mean_interval(on_policy["accuracy"]).low
    assert start < wanted <= mean_interval(overlapped["accuracy"]).mean
    assert overlapped["most lag"] == [4] * 5 and overlapped["dropped groups"] == [0] * 5
