from collections.abc import Sequence

from mothtrap.frames import Image

class Finder:
    def __init__(self, height: int, width: int) -> None: ...
    def find_blobs(
        self, image: Image, reference: Image, background: Image, gains: Sequence[float], threshold: int, min_area: int
    ) -> list[tuple[int, int, int, int]]: ...
