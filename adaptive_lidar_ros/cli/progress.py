"""Progress bars over frames, shown only on a terminal."""

from collections.abc import Iterable, Iterator
from itertools import islice

from tqdm import tqdm

from ..datasets.frames import Frame, Source


def track_progress(
    frames: Iterable[Frame], title: str | None = None, total: int | None = None
) -> Iterator[Frame]:
    yield from tqdm(frames, title, total, unit="frame", disable=None, leave=False)


def iter_frames(source: Source, limit: int | None = None) -> Iterator[Frame]:
    """Iterate over the first `limit` frames of `source`, with a progress bar."""
    total = min(len(source), limit or len(source))
    return track_progress(islice(source, total), total=total)
