"""Image files and record files to test with."""

import io
import struct
import zlib

import mxnet as mx
import numpy as np
from mxnet import recordio
from PIL import Image

from batchload.formats import batch_decoding
from batchload.formats.seeking import SeekIndex

MAGIC = bytes.fromhex("0a23d7ce")


def picture(height=70, width=90, seed=0):
    """Smooth colour with some noise, so that it compresses as a photo does."""
    rng = np.random.RandomState(seed)
    coarse = Image.fromarray(rng.randint(0, 256, (5, 6, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.BICUBIC))
    return Image.fromarray(
        np.clip(smooth + rng.normal(0, 9, smooth.shape), 0, 255).astype(np.uint8)
    )


def _decoders_agree():
    stream = io.BytesIO()
    picture().save(stream, "JPEG")
    return np.array_equal(mx.image.imdecode(stream.getvalue()).asnumpy(), Image.open(stream))


# The decoder of MXNet's Windows wheel is not libjpeg-turbo, and enlarges subsampled colour in
# another way. Pillow's options for a JPEG of which MXNet's pixels can be expected exactly:
DECODERS_AGREE = _decoders_agree()
COMPARABLE = {} if DECODERS_AGREE else {"subsampling": 0}


def encoded(image, format="JPEG", **options):
    stream = io.BytesIO()
    image.save(stream, format, **{**(COMPARABLE if format == "JPEG" else {}), **options})
    return stream.getvalue()


def oriented(orientation, jfif):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(picture(), exif=exif.tobytes())
    assert data[6:10] == b"JFIF"
    return data if jfif else data[:2] + data[20:]


ODD_METADATA = {
    "jfif version": lambda data: data.replace(b"JFIF\0\1", b"JFIF\0\3"),
    "colour profile": lambda data: data[:20] + b"\xff\xe2\0\x11ICC_PROFILE\0\5\2x" + data[20:],
    "adobe transform": lambda data: data[:2] + b"\xff\xee\0\x0eAdobe\0d\0\0\0\0\7" + data[20:],
    "scan parameters": lambda data: zeroed_scan_parameters(data),
}


def resampled(factors, across=3, down=2, **options):
    """A JPEG of so many MCUs, with any sampling factors: a grey one's blocks, dealt out anew."""
    blocks = sum((each >> 4) * (each & 15) for each in factors)
    noise = np.random.RandomState(0).randint(100, 156, (8 * down, 8 * across * blocks), np.uint8)
    data = encoded(Image.fromarray(noise), **options)
    frame, scan = data.index(b"\xff\xc0"), data.index(b"\xff\xda")
    height, width = (8 * max(each >> shift & 15 for each in factors) for shift in (0, 4))
    return b"".join(
        [
            data[:frame],
            struct.pack(">HHBHHB", 0xFFC0, 17, 8, height * down - 3, width * across - 5, 3),
            *(bytes([number, each, 0]) for number, each in enumerate(factors, 1)),
            data[frame + 13 : scan],
            b"\xff\xda\0\x0c\3\1\0\2\0\3\0",
            data[scan + 7 :],
        ]
    )


def zeroed_scan_parameters(data):
    at = data.index(b"\xff\xda") + 11
    return data[:at] + bytes(3) + data[at + 3 :]


def tiff_of(bands, photometric, is_planar=False, compression=1, orientation=1):
    """From an array of shape (height, width, bands). Compression 8 is Deflate."""
    height, width, count = bands.shape
    strips = [each.tobytes() for each in (bands.transpose(2, 0, 1) if is_planar else [bands])]
    strips = [zlib.compress(each) for each in strips] if compression == 8 else strips
    lengths = [len(each) for each in strips]
    tags = {
        256: [width],
        257: [height],
        258: [8 * bands.itemsize] * count,
        259: [compression],
        262: [photometric],
        273: [1000 + sum(lengths[:number]) for number in range(len(strips))],
        274: [orientation],
        277: [count],
        278: [height],
        279: lengths,
        284: [1 + is_planar],
    }
    directory, values = struct.pack("<4sIH", b"II*\0", 8, len(tags)), b""
    for tag, numbers in tags.items():
        packed = struct.pack(f"<{len(numbers)}H", *numbers)
        field = packed if len(packed) <= 4 else struct.pack("<I", 500 + len(values))
        directory += struct.pack("<HHI4s", tag, 3, len(numbers), field)
        values += packed
    return directory.ljust(500, b"\0") + values.ljust(500, b"\0") + b"".join(strips)


def chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def png_with(extra):
    data = encoded(picture(), "PNG")
    return data[:33] + extra + data[33:]


def png_of(values, colour_type, depth=16, size=None):
    header = struct.pack(">IIBBBBB", *(size or values.shape[1::-1]), depth, colour_type, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(f">u{depth // 8}").tobytes() for row in values)
    body = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + body


def write_folder(root, images):
    """Two classes, with the images in index order."""
    for index, data in enumerate(images):
        folder = root / ("cat" if index < len(images) / 2 else "dog")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{index:04}.jpg").write_bytes(data)
    return str(root)


def write_records(root, images, labels=None):
    path = str(root / "data.rec")
    writer = recordio.MXIndexedRecordIO(str(root / "data.idx"), path, "w")
    for index, data in enumerate(images):
        label = float(index) if labels is None else labels[index]
        writer.write_idx(100 - index, recordio.pack((0, label, index, 0), data))
    writer.close()
    return path


def jpegs(count=8, **options):
    return [encoded(picture(60 + 13 * i, 150 - 9 * i, seed=i), **options) for i in range(count)]


def decoded_together(images, regions=None, index=None, fill=0):
    """The pixels of each `Encoded`, and whether the batch's decoder took it."""
    shapes = np.array([image.shape for image in images])
    regions = np.array(regions or [[0, 2**20, 0, 2**20]] * len(images))
    ends = shapes.prod(axis=1).cumsum()
    memory, starts = np.full(ends[-1], fill, np.uint8), np.append(0, ends[:-1])
    index = SeekIndex(1, 0) if index is None else index
    is_done = batch_decoding.decode(images, shapes, regions, starts, memory, index)
    return list(map(np.reshape, np.split(memory, ends[:-1]), shapes)), is_done.tolist()
