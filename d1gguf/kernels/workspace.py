"""The scratch memory that a job's threads work in."""

import numpy as np

from .jobs import PANEL_ROWS, SHARED_HEADER_BYTES, Job, Product

_PAGE = 4096
_TASKS_A_THREAD = 4  # with fewer, the last to finish keeps the others waiting
_LEAST_PART_TOKENS = 96  # each part unpacks its weights again


class Workspace:
    """Jobs that share one must run one after another."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._buffers: list[np.ndarray] = []
        self._start = self._size = 0

    def fitted(self, job: Job) -> Job:
        """The job with its scratch memory, which stays valid until `release`."""
        shared, private = (_whole_pages(SHARED_HEADER_BYTES + n) for n in job.scratch_bytes())
        if (size := shared + self._threads * private) > self._size:
            self._buffers.append(np.zeros(size + _PAGE, np.uint8))
            self._start, self._size = _whole_pages(self._buffers[-1].ctypes.data), size
        places = {"shared": self._start, "private": self._start + shared, "private_stride": private}
        if isinstance(job, Product):
            wanted = _TASKS_A_THREAD * self._threads * PANEL_ROWS // job.rows
            places["token_parts"] = max(1, min(wanted, job.tokens // _LEAST_PART_TOKENS))
        return job._replace(**places)

    def release(self) -> None:
        """Free what was outgrown. No job may be waiting to run."""
        del self._buffers[:-1]


def _whole_pages(size: int) -> int:
    return -(-size // _PAGE) * _PAGE
