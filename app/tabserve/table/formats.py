"""Tells a file's format by its first bytes, and unpacks one that is compressed."""

import bz2
import gzip
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from compression import zstd
from contextlib import ExitStack
from pathlib import PurePosixPath
from typing import IO, Any

from tabserve.errors import TableError, TooLargeError, listed

READABLE = "CSV and other delimited text, Excel, OpenDocument, Parquet, JSON Lines and JSON records"
START_BYTES = 4096
# A tar file in a gzip stream is two.
MAX_LAYERS = 3

PACKED = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "zip": rb"PK\x03\x04",
    "tar": rb"(?s:.{257})ustar[ \x00]",
}
READ = {"parquet": rb"PAR1[\x00-\x1f]", "workbook": rb"\xd0\xcf\x11\xe0"}
NOT_READ = {
    "an SQLite database": rb"SQLite format 3\x00",
    "a DuckDB database": rb"(?s:.{8})DUCK.\x00",
    "an ARFF file": rb"(?i)(\xef\xbb\xbf)?(%.*\n|\s)*@relation\s",
    "an Arrow or Feather file": rb"ARROW1\x00|FEA1\x00",
    "an ORC file": rb"ORC[\x00-\x1f]",
    "an Avro file": rb"Obj\x01",
    "an HDF5 file": rb"\x89HDF",
    "a NumPy array": rb"\x93NUMPY",
    "a pickle": rb"\x80[\x02-\x05]",
    "a Stata file": rb"<stata_dta>|[\x71-\x73][\x01\x02]\x01\x00",
    "an SPSS file": rb"\$FL[23]",
    "a SAS file": rb"\x00{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}",
    "an R data file": rb"RD[XA][23]\n|X\n\x00\x00\x00",
    "a PDF document": rb"%PDF-",
    "an XML or HTML document": rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)[\s>]",
    "a Markdown code block": rb"(\xef\xbb\xbf)?\s*```\w*\r?\n",
    "JSON with comments": rb'(\xef\xbb\xbf)?((//|#).*\n)+\s*(\[\s*)?\{\s*"',
    "an image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a",
    "a 7z or RAR archive": rb"7z\xbc\xaf|Rar!\x1a",
}
WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def format_of(stream: IO[bytes]) -> str:
    """A key of `PACKED` or `READ`, or else `text`. A format that is not read is refused by name."""
    stream.seek(0)
    start = stream.read(START_BYTES)
    stream.seek(0)
    for name, signature in (PACKED | READ | NOT_READ).items():
        if re.match(signature, start):
            if name in NOT_READ:
                raise not_read(name)
            return "workbook" if name == "zip" and _is_workbook(stream) else name
    return "text"


def not_read(what: str) -> TableError:
    return TableError(f"This is {what}, which tabserve does not read. It reads {READABLE}.")


def _is_workbook(stream: IO[bytes]) -> bool:
    if not zipfile.is_zipfile(stream):
        return False
    with zipfile.ZipFile(stream) as archive:
        members = set(archive.namelist())
    stream.seek(0)
    if "[Content_Types].xml" in members and not members & WORKBOOK_MEMBERS:
        raise not_read("an Office document other than a workbook")
    return bool(members & WORKBOOK_MEMBERS)


def unpacked(stream: IO[bytes], stack: ExitStack, max_bytes: int | None) -> IO[bytes]:
    """The table itself, in a temporary file if it was packed. The reader passes over it again."""
    for _ in range(MAX_LAYERS):
        if (packing := format_of(stream)) not in PACKED:
            return stream
        try:
            stream = spooled(_opened(stream, packing, stack), stack, max_bytes)
        except (
            OSError,
            EOFError,
            RuntimeError,
            zlib.error,
            lzma.LZMAError,
            zstd.ZstdError,
            zipfile.BadZipFile,
            tarfile.TarError,
        ) as error:
            raise TableError(f"The {packing} file cannot be unpacked: {error}") from None
    raise not_read("an archive within archives")


def spooled(source: IO[bytes], stack: ExitStack, max_bytes: int | None) -> IO[bytes]:
    copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    while block := source.read(2**20):
        copy.write(block)
        check_size(copy.tell(), max_bytes)
    copy.seek(0)
    return copy


def check_size(size: int, max_bytes: int | None) -> None:
    if max_bytes is not None and size > max_bytes:
        raise TooLargeError(f"The table is over the limit of {max_bytes >> 20} MB. Use a sample.")


def _opened(stream: IO[bytes], packing: str, stack: ExitStack) -> Any:
    if packing == "zip":
        archive = stack.enter_context(zipfile.ZipFile(stream))
        names = [each.filename for each in archive.infolist() if not each.is_dir()]
        return stack.enter_context(archive.open(_only_member(names)))
    if packing == "tar":
        tar = stack.enter_context(tarfile.open(fileobj=stream))  # noqa: SIM115
        return tar.extractfile(_only_member([each.name for each in tar if each.isfile()]))
    codecs: dict[str, Any] = {"gzip": gzip, "bzip2": bz2, "xz": lzma, "zstd": zstd}
    return stack.enter_context(codecs[packing].open(stream))


def _only_member(names: list[str]) -> str:
    # macOS adds hidden files of its own to an archive.
    shown = [name for name in names if not PurePosixPath(name).name.startswith(".")]
    if len(shown) != 1:
        raise TableError(f"The archive should hold one table, but has {listed(shown)}. Unpack it.")
    return shown[0]
