"""A table in partitions on a Dask cluster.

Nothing is scattered: every result can be made again from the files, so a worker that dies costs only time.
"""

import itertools
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

try:
    import distributed
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'Running on a cluster needs Dask. Install it with: pip install "dask[distributed]"', name=error.name
    ) from error

from diffident.io.batches import Batch, check_cell_lengths
from diffident.io.data_files import DataFile, explaining_damage, joined
from diffident.io.parquet import ParquetReader, Piece, read_piece
from diffident.io.sources import Source
from diffident.out_of_core.workers import Handle, PartTask

_PATIENCE = 120
_MOST_LANES = 8  # more would share out the steps so thinly that the mean of their networks learns less


def _read(part: Any, schema: pl.Schema | None, first_row: int) -> Batch:
    if isinstance(part, Piece):
        assert schema is not None
        with explaining_damage(part.source):
            batches = list(read_piece(part, schema))
        batch = Batch(joined(batches), np.concatenate([each.lines for each in batches]), batches[0].place)
    else:
        batch = Batch(pl.from_pandas(part), first_row + np.arange(len(part)), ("in row", "the table (counting from 0)"))
    check_cell_lengths(batch)
    return batch


def _on_part[Context, Result](
    task: PartTask[Context, Result], context: Context, part: Any, schema: pl.Schema | None, first_row: int
) -> Result:
    return task(context, _read(part, schema, first_row), first_row)


def check_shared(data: DataFile) -> ParquetReader:
    if not isinstance(data.reader, ParquetReader) or not (data.source.path.is_file() or data.source.path.is_dir()):
        raise ValueError(f"A cluster reads a Parquet file or a folder of them, and {data.source} is neither.")
    return data.reader


class _Whole:
    """Keeps Dask from taking a value apart in search of tasks, which is slow and rebuilds named tuples."""

    def __init__(self, value: object) -> None:
        self.value = value

    def opened(self) -> object:
        return self.value


class Cluster:
    """The `Workers` of a Dask client, over Parquet files that all of them can read, or over a Dask DataFrame."""

    def __init__(self, client: distributed.Client, data: DataFile | Any) -> None:
        self._client, self._schema = client, None
        try:
            client.wait_for_workers(1, timeout=_PATIENCE)
        except TimeoutError:
            raise ValueError(
                f"No worker joined the cluster in {_PATIENCE} seconds. Start some, and try again."
            ) from None
        if isinstance(data, DataFile):
            reader = check_shared(data)
            self.names, self._schema = data.names, reader.schema
            self.text_columns = [name for name, dtype in reader.schema.items() if dtype == pl.String]
            parts = [piece._replace(source=_absolute(piece.source)) for piece in reader.pieces]
            sizes = [piece.n_rows for piece in parts]
        else:
            if not all(isinstance(name, str) for name in data.columns):
                raise ValueError("The columns need names that are strings. Rename them with X.rename(columns=str).")
            self.names, parts = list(data.columns), client.compute(data.to_delayed())
            self.text_columns = [name for name, dtype in data.dtypes.items() if dtype.kind in "OUT"]
            sizes = client.gather(client.map(len, parts))
        starts = itertools.accumulate(sizes, initial=0)
        self._parts = [(part, start) for part, size, start in zip(parts, sizes, starts, strict=False) if size]
        self.n_rows: int | None = sum(sizes)
        if not self.n_rows:
            raise ValueError(f"{data.source if isinstance(data, DataFile) else 'The table'} has no rows.")
        self._find_lanes()
        self.n_lanes = min(len(self._addresses), _MOST_LANES)

    def _find_lanes(self) -> None:
        """A worker's address for each thread: every worker's first, then their second."""
        threads = sorted(self._client.nthreads().items())
        self._addresses = [name for _, name in sorted((turn, name) for name, n in threads for turn in range(n))]

    def _each_part[Context](
        self, task: PartTask[Context, object], context: Context
    ) -> Iterator[distributed.Future[Any]]:
        shared, schema = self.share(context), self.share(self._schema)
        return (self.submit(_on_part, task, shared, part, schema, start) for part, start in self._parts)

    def over_parts[Context, Result](self, task: PartTask[Context, Result], context: Context) -> Iterator[Result]:
        handles = self._each_part(task, context)
        ahead = deque(itertools.islice(handles, 4 * len(self._addresses) + 4))  # results must not pile up
        while ahead:
            ahead.extend(itertools.islice(handles, 1))
            yield ahead.popleft().result()

    def keep_parts[Context](
        self, task: PartTask[Context, list[object]], context: Context, n_results: int
    ) -> list[list[Handle]]:
        return [self._split(handle, n_results) for handle in self._each_part(task, context)]

    def share(self, value: object) -> Handle:
        self._find_lanes()  # a worker may have been replaced
        return self.submit(_Whole.opened, _Whole(value))

    def submit(
        self, task: Callable[..., object], *arguments: object, lane: int | None = None
    ) -> distributed.Future[Any]:
        where: dict[str, object] = {}
        if lane is not None and self._addresses:
            where = {"workers": [self._addresses[lane % len(self._addresses)]], "allow_other_workers": True}
        return self._client.submit(task, *arguments, pure=False, **where)

    def submit_several(self, n_results: int, task: Callable[..., Sequence[object]], *arguments: object) -> list[Handle]:
        return self._split(self.submit(task, *arguments), n_results)

    def _split(self, handle: Handle, n_results: int) -> list[Handle]:
        return list(self._client.map(operator.getitem, [handle] * n_results, range(n_results), pure=False))

    def gather(self, handles: Iterable[Handle]) -> Iterator[Any]:
        results: list[object] = self._client.gather(list(handles))
        return iter(results)


def _absolute(source: Source) -> Source:
    """Workers have working folders of their own."""
    return Source(Path(source.path).resolve())
