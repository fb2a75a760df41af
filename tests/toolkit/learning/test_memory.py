import platform
import resource
from concurrent.futures import ThreadPoolExecutor

import pytest

from eitbench.toolkit.learning.memory import retain_freed_memory

BLOCK_COUNT, BLOCK_BYTES = 8, 16 << 20


def count_page_faults():
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    activations = [b"1" * BLOCK_BYTES for _ in range(BLOCK_COUNT)]
    activations.clear()
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_retain_freed_memory_avoids_page_faults_only_within_context():
    def measure_page_faults():
        with retain_freed_memory():
            count_page_faults()
            within = count_page_faults()
        return within, count_page_faults()

    with ThreadPoolExecutor(1) as pool:
        within, afterwards = pool.submit(measure_page_faults).result()
    assert within < afterwards / 10
