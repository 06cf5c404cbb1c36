"""A scan of text files, parsed once into a temporary Arrow file for repeated passes."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyarrow as pa

from lr_jax.io.partitions import Partition
from lr_jax.io.read_options import match_columns
from lr_jax.io.scanning import Scan
from lr_jax.io.temporary_files import create_temporary_copy


@dataclass(frozen=True, repr=False, eq=False)
class SpilledScan(Scan):
    path: Path
    batch_sizes: list[tuple[int, int]]  # the row count and bytes of each record batch

    @property
    def known_row_count(self) -> int:
        return sum(row_count for row_count, _ in self.batch_sizes)

    def iter_partitions(
        self, columns: Sequence[str] | None = None, keep_nan: bool = False
    ) -> Generator[Partition]:
        names = match_columns(self.columns if columns is None else columns, self.columns)

        def read_batch(index: int) -> pa.Table:
            # One mapping for each batch, so that the pages of earlier batches are released.
            with pa.memory_map(str(self.path)) as file:
                batch = pa.ipc.open_file(file).get_batch(index)
            return pa.Table.from_arrays([batch[name] for name in names.values()], list(names))

        for index, sizes in enumerate(self.batch_sizes):
            yield Partition(*sizes, partial(read_batch, index))


def spill_scan(files: Scan) -> Scan:
    """Return a scan of the same rows. It is `files` itself if the temporary directory is full."""
    batch_sizes, writer = [], None
    try:
        path = create_temporary_copy(files.files[0])
        with pa.OSFile(str(path), "wb") as file:
            for table in files.batches():
                writer = writer or pa.ipc.new_file(file, table.schema)
                for batch in table.combine_chunks().to_batches():
                    writer.write_batch(batch)
                    batch_sizes.append((len(batch), batch.nbytes))
            if writer:
                writer.close()
    except OSError:  # errors in the input are ValueErrors
        return files
    return SpilledScan(files.source, files.slices, files.signatures, path, batch_sizes)
