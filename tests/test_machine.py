"""Limits and libraries of the machine that a fit must read rightly and leave as they were."""

import os
import subprocess
import sys

import pytest

from tensorhuber import _threads
from tensorhuber._memory import cgroup_limits


def python(program, **environment):
    line = [sys.executable, "-c", program]
    return subprocess.run(
        line, env=os.environ | environment, capture_output=True, text=True, check=True
    ).stdout


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/slurm/job_7/step_0", {"slurm/job_7/memory.max": 4000, "slurm/job_7/step_0/memory.max": "max"}),
        ("5:cpu,cpuacct:/a\n4:memory:/job", {"memory/job/memory.limit_in_bytes": 4000}),
        ("4:memory:/docker/unseen", {"memory/memory.limit_in_bytes": 4000}),
    ],
)
def test_control_groups(tmp_path, groups, files):
    for name, text in ({"../../../proc/self/cgroup": groups} | files).items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    assert cgroup_limits(tmp_path) == [4000]


def test_overlapping_fits_give_blas_its_threads_back():
    program = """
from concurrent.futures import ThreadPoolExecutor
import scipy.linalg, threadpoolctl
from tensorhuber._threads import own_threads
def count():
    return max(library["num_threads"] for library in threadpoolctl.threadpool_info())
before, fits = count(), [(ThreadPoolExecutor(1), own_threads()) for _ in range(2)]
for thread, fit in fits:
    thread.submit(fit.__enter__).result()
for thread, fit in fits:
    assert thread.submit(count).result() == 1
    thread.submit(fit.__exit__, None, None, None).result()
print(before, count())
"""
    before, after = python(program, OMP_NUM_THREADS="2", OPENBLAS_NUM_THREADS="2").split()
    assert before == after


def test_a_blas_that_cannot_be_asked(monkeypatch):
    monkeypatch.setattr(_threads, "_blas", lambda: _threads.ThreadpoolController().select(user_api="none"))
    monkeypatch.setattr(_threads, "cpu_count", lambda **_: 6)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    assert _threads._blas_threads() == 3
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert _threads._blas_threads() == 6


def test_kernels_run_with_nowhere_to_cache_them():
    program = """
import numba.core.caching, numpy as np
numba.core.caching.CacheImpl._locator_classes = []
from tensorhuber._data import thin
print(thin.dots(np.ones((1, 7)), np.ones((1, 7))).item())
"""
    assert python(program) == "7.0\n"
