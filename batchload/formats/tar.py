"""List the members of a tar file, and notice a cut or damage, which `tarfile` takes for the end."""

from __future__ import annotations

import tarfile
from typing import IO, Iterator

from batchload.formats.recordio import DamagedFile

BLOCK = tarfile.BLOCKSIZE
MAX_MEMBER_BYTES = 2**31
_MAX_PADDING_BYTES = 2**24  # more zeros than this are a copy that was never finished
_COMPRESSED = {
    b"\x1f\x8b": "gunzip",
    b"BZh": "bunzip2",
    b"\xfd7zXZ": "unxz",
    b"\x28\xb5\x2f\xfd": "unzstd",
    b"\x04\x22\x4d\x18": "unlz4",
}


def archives(file: IO[bytes], path: str) -> Iterator[list[tarfile.TarInfo]]:
    """The files and links of each archive. A file has several if they were joined with `cat`."""
    start, size = 0, file.seek(0, 2)
    while True:
        members, end = _members(file, path, start)
        start = _after_padding(file, end)
        if start - end < BLOCK or (start < size and start % BLOCK):
            raise _fault(file, path, end)
        yield members
        if start == size:
            return


def name_at(path: str, offset: int) -> str:
    """For a message: the name, or the first 100 bytes of it, of the member whose data is there."""
    try:
        with open(path, "rb") as file:
            file.seek(offset - BLOCK)
            return file.read(100).partition(b"\0")[0].decode("utf-8", "surrogateescape")
    except OSError:
        return "?"


def _members(file: IO[bytes], path: str, start: int) -> tuple[list[tarfile.TarInfo], int]:
    """Also the offset at which `tarfile` stopped."""
    members, end = [], file.seek(start)
    try:
        archive = tarfile.TarFile(fileobj=file, encoding="utf-8")
        for member in archive:
            if member.issparse():
                raise DamagedFile(f"{path} holds sparse files; pack it again without --sparse")
            if not 0 <= member.size <= MAX_MEMBER_BYTES:
                raise DamagedFile(
                    f"{path} claims {member.size:,} bytes for {member.name!r}, over the limit of "
                    f"{MAX_MEMBER_BYTES:,}; pack it again without that entry"
                )
            if member.isfile() or member.islnk() or member.issym():
                members.append(member)
            end = archive.offset
    except DamagedFile:
        raise
    # The last two for an extended header that claims a huge size.
    except (tarfile.TarError, ValueError, MemoryError, OverflowError):
        raise _fault(file, path, end) from None
    return members, end


def _after_padding(file: IO[bytes], end: int) -> int:
    """The offset of the first block from `end` on that is not all zeros, or the file's size."""
    offset = file.seek(end)
    while offset - end < _MAX_PADDING_BYTES:
        block = file.read(BLOCK)
        if not block or any(block):
            return offset
        offset += len(block)
    return end


def _fault(file: IO[bytes], path: str, offset: int) -> DamagedFile:
    file.seek(offset)
    rest = file.read(4 * BLOCK)  # enough for a header with an extended one before it
    commands = [command for magic, command in _COMPRESSED.items() if rest.startswith(magic)]
    if commands:
        cause = f"is compressed, so it cannot be read in place; decompress it with {commands[0]}"
    elif not offset:
        cause = f"is truncated, or not a tar archive: it begins with {rest[:16]!r}; copy it again"
    elif len(rest) < 4 * BLOCK or not any(rest):
        cause = "is truncated: it lacks the end of a tar archive; copy it again"
    else:
        cause = f"is damaged: no tar header begins at byte {offset}; copy it again"
    return DamagedFile(f"{path} {cause}")
