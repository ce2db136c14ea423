"""A bundle's files: turning a model into them, and checking them on the way back."""

import hashlib
import io
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tabserve.bundles.manifest import (
    ARRAYS,
    MANIFEST,
    PIPELINE,
    RECIPE,
    REPORT,
    Manifest,
    dump_manifest,
    read_file,
)
from tabserve.engine import storage
from tabserve.engine.program import Program
from tabserve.engine.storage import Arrays
from tabserve.errors import BundleError
from tabserve.inputs.rows import Matrix

MAX_ARRAY_BYTES = 4 * 2**30
DRIFT_EDGES = 15


@dataclass(frozen=True, eq=False)
class Sections:
    """The arrays that features other than prediction need."""

    background: Matrix
    """Made-up rows that explanations are measured against."""
    drift_edges: Matrix
    """Each feature's bin edges, padded with infinity."""
    drift_counts: Matrix
    """Each feature's training rows per bin. The last bin counts missing values."""
    held_out: Matrix
    """The probability of the true label for each held-out row, sorted, for prediction sets."""

    def check(self, features: int) -> None:
        if not (
            all(array.dtype == np.float64 for array in vars(self).values())
            and self.background.shape[1:] == (features,)
            and 0 < len(self.background) <= 256
            and self.drift_edges.shape == (features, DRIFT_EDGES)
            and self.drift_counts.shape == (features, DRIFT_EDGES + 2)
            and self.held_out.ndim == 1
        ):
            raise BundleError("its sections do not fit its schema")


def archived(arrays: Arrays) -> bytes:
    """As `np.savez_compressed` writes them, but at the quickest level of compression."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return buffer.getvalue()


def bundle_files(
    manifest: Manifest, program: Program | None, sections: Sections, extras: dict[str, bytes]
) -> dict[str, bytes]:
    """Every file of a bundle, by name. `extras` holds those that are not made here."""
    arrays: Arrays = dict(vars(sections))
    steps = storage.dump(program, arrays)
    files = {ARRAYS: archived(arrays), **extras}
    # The recipe is there to be edited, and a compiled model needs no pipeline.
    loose = {RECIPE} if program is None else {RECIPE, PIPELINE}
    checksums = {
        name: hashlib.sha256(files[name]).hexdigest() for name in sorted(files.keys() - loose)
    }
    complete = manifest.model_copy(update={"program": steps, "checksums": checksums})
    return {**files, MANIFEST: dump_manifest(complete)}


def read_arrays(bundle: Path, manifest: Manifest) -> tuple[Program | None, Sections]:
    content = read_file(bundle, manifest, ARRAYS)
    if REPORT in manifest.checksums:
        read_file(bundle, manifest, REPORT)
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) > MAX_ARRAY_BYTES:
                raise BundleError(f"its arrays take over {MAX_ARRAY_BYTES >> 30} GiB")
            arrays: Arrays = {name: np.array(archive[name], order="C") for name in archive}
        sections = Sections(**{name: arrays[name] for name in Sections.__annotations__})
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise BundleError(f"its {ARRAYS} cannot be read ({error})") from None
    sections.check(len(manifest.schema_.features))
    if any(len(texts) != len(sections.background) for texts in manifest.background_texts.values()):
        raise BundleError("its background's texts do not fit its rows")
    if manifest.engine == "joblib":
        return None, sections
    program: Program = storage.load(manifest.program, arrays)
    program.check(manifest.schema_, len(manifest.labels))
    return program, sections
