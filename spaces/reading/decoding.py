"""From a file's bytes to its lines: gzip, encodings and the size limits."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO, cast

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading import limits

_CHUNK = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_TITLES = {"utf-8-sig": "UTF-8", "cp1252": "Windows-1252"}
# What other code pages look like through Windows-1252: runs of accents, or signs inside words.
_NOT_WESTERN = re.compile(
    r"[^\x00-\x7f\xa0]{4}|[a-z][\u017d\u201a\u0192\u201e\u02c6\u2030\u0160\u2039\u0178]"
    r"|[a-z][\xa1-\xa5\xb3\xb9\xbf\u2020\u2021][a-z]"
)
_UTF8_SEQUENCE = re.compile(rb"[\xc2-\xc5\xce-\xd1][\x80-\xbf]|\xe2[\x80-\x8b][\x80-\xbf]")


@dataclass(frozen=True)
class File:
    """A file that can be read several times over, gzipped or not."""

    path: Path

    @cached_property
    def gzipped(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(2) == b"\x1f\x8b"

    @cached_property
    def start(self) -> bytes:
        return next(self.chunks(), b"")

    def open(self) -> IO[bytes]:
        return cast(IO[bytes], gzip.open(self.path)) if self.gzipped else self.path.open("rb")

    def chunks(self, ceiling: int | None = None) -> Iterator[bytes]:
        size = self.path.stat().st_size
        limit = limits.unpacked_limit(size, ceiling or limits.FILE_BYTES)
        total = 0
        try:
            with self.open() as file:
                while chunk := file.read(_CHUNK):
                    total += len(chunk)
                    if max(size, total) > limit:
                        raise too_large(self.path, limit)
                    yield chunk
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(
                f"{self.path}: the gzip data is cut off or damaged ({error}). Copy it again."
            ) from error

    def whole(self) -> bytes:
        return b"".join(self.chunks(limits.WHOLE_FILE_BYTES))

    def text(self) -> str:
        """With the line ends as they are."""
        return self.whole().decode(self.encoding)

    def lines(self) -> Iterator[str]:
        """Each line, ending in a plain newline whatever the file uses."""
        encoding = self.encoding
        with io.TextIOWrapper(self.open(), encoding) as file:
            number = 0
            while line := file.readline(limits.LINE_CHARACTERS):
                number += 1
                if len(line) == limits.LINE_CHARACTERS:
                    raise InputError(
                        f"{self.path}, line {number}: longer than {limits.LINE_CHARACTERS:,} "
                        "characters, which is the limit. Put one row on each line."
                    )
                yield line

    def first_lines(self) -> list[str]:
        head, size = [], 0
        for line in islice(self.lines(), 500):
            head.append(line)
            size += len(line)
            if size > _CHUNK:
                break
        return head

    @property
    def encoding_title(self) -> str:
        return _TITLES.get(self.encoding, self.encoding.upper())

    @cached_property
    def encoding(self) -> str:
        """An encoding in which the whole file is valid."""
        marked = next((name for mark, name in _MARKS.items() if self.start.startswith(mark)), None)
        encoding = marked or self._wide_encoding() or "utf-8-sig"
        line = self._first_bad_line(encoding)
        if line is None:
            return encoding
        if not marked and encoding == "utf-8-sig" and self._is_western():
            return "cp1252"
        raise InputError(
            f"{self.path}, line {line}: the bytes are not UTF-8, UTF-16 or Windows-1252 text, "
            'or they mix encodings. Save the file as UTF-8 (in Excel, "CSV UTF-8").'
        )

    def _wide_encoding(self) -> str | None:
        """UTF-16 with no mark, where every other byte of Latin text is zero."""
        start = self.start[:4096]
        even, odd = start[::2].count(0), start[1::2].count(0)
        if max(even, odd) <= len(start) / 8:
            return None
        if min(even, odd) > max(even, odd) / 4:
            raise InputError(f"{self.path}: this is not text. Export the data as CSV or xlsx.")
        return "utf-16-be" if even > odd else "utf-16-le"

    def _first_bad_line(self, encoding: str) -> int | None:
        decoder = codecs.getincrementaldecoder(encoding)()
        line = 1
        try:
            for chunk in self.chunks():
                line += decoder.decode(chunk).count("\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            return line + error.object[: error.start].count(b"\n")
        return None

    def _is_western(self) -> bool:
        try:
            return not any(
                _UTF8_SEQUENCE.search(chunk) or _NOT_WESTERN.search(chunk.decode("cp1252"))
                for chunk in self.chunks()
            )
        except UnicodeDecodeError:
            return False


def too_large(path: Path, limit: int) -> InputError:
    return InputError(
        f"{path}: holds more than {limit / (1 << 20):,.0f} MiB, the limit for a file of this "
        "format and packed size. Unpack it, or split it and give `path` a list of the parts."
    )
