"""Mapping a function over items on several processes or MPI ranks, with a progress bar."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, Literal, TypeVar

from threadpoolctl import ThreadpoolController, threadpool_limits
from tqdm import tqdm

from cobaya_bisq.errors import BisqError

Item = TypeVar("Item")
Result = TypeVar("Result")

# A number of processes, "mpi" for the ranks of `python -m mpi4py.futures`, or None for every core.
Workers = int | Literal["mpi"] | None
PATIENCE = 2.0

_lock, _limit = threading.Lock(), ExitStack()
_users: list[int] = []
_libraries = cache(ThreadpoolController)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep BLAS to one thread, since more only slow small matrices.

    The limit is the whole process's, so it stays until the last thread that set it is done.
    """
    with _lock:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _users.append(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _users.pop()
            if not _users:
                _limit.close()


def progress(items: Iterable[Item] | None, description: str, **settings: Any) -> tqdm:
    """A bar over these items, which shows only once the work has taken PATIENCE seconds."""
    return tqdm(items, description, delay=PATIENCE, mininterval=1, leave=False, **settings)


def parallel_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: Workers = None,
    description: str = "",
) -> Iterator[tuple[int, Result]]:
    """Yield `(index, function(items[index]))` in the order in which the results arrive.

    Processes are spawned, because a fork after JAX has started hangs. So `function` and the items
    must be picklable, and a calling script needs its `if __name__ == "__main__":` guard. One
    worker, or one item, runs in the calling process.
    """
    items = list(items)
    if workers != "mpi":
        if workers is not None and workers < 1:
            raise BisqError(f"workers is {workers}. Give a positive number of processes, or mpi.")
        workers = min(workers or _usable_cores(), len(items))
    if not items:
        return
    results = (
        enumerate(map(function, items)) if workers == 1 else _on_pool(function, items, workers)
    )
    yield from progress(results, description, total=len(items))


def _usable_cores() -> int:
    # A batch job is often given fewer cores than its node has; only Linux can say how many.
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return multiprocessing.cpu_count()


def _on_pool(
    function: Callable[[Item], Result], items: list[Item], workers: int | Literal["mpi"]
) -> Iterator[tuple[int, Result]]:
    pool = _pool(workers)
    try:
        indices = {pool.submit(function, item): index for index, item in enumerate(items)}
        for future in as_completed(indices):
            yield indices[future], future.result()
    except BrokenProcessPool as error:
        raise BisqError(
            "A worker process died. In a script, put the call under "
            '`if __name__ == "__main__":`. If memory ran out, use fewer workers.'
        ) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _pool(workers: int | Literal["mpi"]) -> Executor:
    if workers != "mpi":
        return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _use_one_thread)
    try:
        from mpi4py.futures import MPIPoolExecutor
    except ImportError as error:
        raise BisqError("workers: mpi needs mpi4py. Run: pip install mpi4py") from error
    return MPIPoolExecutor(initializer=_use_one_thread)


def _use_one_thread() -> None:
    """Limit a worker's libraries: those loaded already, and CLASS and XLA, which load later."""
    threadpool_limits(1)
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", PJRT_NPROC="1")
