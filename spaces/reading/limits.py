"""Sets the sizes past which a file is refused at once. All are far above real use."""

FILE_BYTES = 8 << 30
"""For formats that are read a line or a batch at a time, before or after decompression."""
WHOLE_FILE_BYTES = 1 << 30
"""For formats that must be held whole: a JSON document, XML, a workbook."""
COMPRESSION_RATIO = 500
"""Text compresses about 4 times, and repetitive tables 100."""
SMALL_BYTES = 64 << 20
"""Below this decompressed size the ratio does not matter."""
LINE_CHARACTERS = 16 << 20
CELL_CHARACTERS = 1 << 20
COLUMNS = 10_000
SHEET_CELLS = 100_000_000
NESTING = 50


def unpacked_limit(packed: int, ceiling: int) -> int:
    return min(ceiling, max(SMALL_BYTES, packed * COMPRESSION_RATIO))
