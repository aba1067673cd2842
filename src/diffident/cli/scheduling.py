"""`--scheduler`, for every command that has it."""

from collections.abc import Iterator
from contextlib import contextmanager

from diffident.io.data_files import DataFile
from diffident.out_of_core.workers import Workers

_PATIENCE = 10  # seconds


@contextmanager
def cluster_at(address: str, data: DataFile) -> Iterator[Workers]:
    try:
        from diffident.out_of_core.cluster import Cluster, check_shared, distributed
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from None

    check_shared(data)
    try:
        client = distributed.Client(address, timeout=_PATIENCE, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {address}: {error}. Give the address that it printed."
        ) from None
    with client:
        try:
            yield Cluster(client, data)
        except distributed.KilledWorker:
            raise ValueError(
                "One part of the table brought down several workers in turn, which usually means that it does not "
                "fit in their memory. Write the Parquet files with smaller row groups."
            ) from None
