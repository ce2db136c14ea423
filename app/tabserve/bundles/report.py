"""Puts a version's number in its report, which is written before the number is known."""

import hashlib
import json
import re
from collections.abc import Mapping

from tabserve.bundles.manifest import MANIFEST, REPORT, Manifest, dump_manifest

# The reports of every format open with these words. A bundle may have been copied to a new number.
_OPENING = re.compile(rb">Model report(, version \d+)?</p>")


def with_version(report: bytes, version: str) -> bytes:
    return _OPENING.sub(f">Model report, version {version}</p>".encode(), report, count=1)


def numbered(files: Mapping[str, bytes], version: str) -> dict[str, bytes]:
    """A new bundle's files, with the version in the report and the report's new checksum."""
    report, content = with_version(files[REPORT], version), json.loads(files[MANIFEST])
    del content["digest"]
    content["checksums"][REPORT] = hashlib.sha256(report).hexdigest()
    return {**files, REPORT: report, MANIFEST: dump_manifest(Manifest.model_validate(content))}
