"""Frames of drawn moths with known boxes."""

import cv2
import numpy as np

from mothtrap.simulation.night_sprites import draw_moth, draw_sheet
from tests.support.toy_moths import save_image


def draw_frame(moths, size=(960, 544), seed=0):
    """Return a sheet with a moth for each (centre x, centre y, length) in `moths`, and their boxes."""
    rng = np.random.default_rng(seed)
    image, boxes = draw_sheet(rng, *size), []
    for x, y, length in moths:
        rgba = draw_moth(rng).rgba
        rgba = cv2.resize(rgba, (round(length * rgba.shape[1] / rgba.shape[0]), length), interpolation=cv2.INTER_AREA)
        left, top = x - rgba.shape[1] // 2, y - length // 2
        patch, alpha = image[top : top + length, left : left + rgba.shape[1]], rgba[..., 3:] / 255
        patch[:] = patch * (1 - alpha) + rgba[..., :3] * alpha
        x, y, width, height = cv2.boundingRect((alpha > 0.5).astype(np.uint8))
        boxes.append([left + x, top + y, left + x + width, top + y + height])
    return image, np.array(boxes, np.float32).reshape(-1, 4)


def write_box_dataset(directory, frame_count):
    """Write frames with four moths each, and boxes.csv."""
    lines = ["file,x,y,width,height"]
    for index in range(frame_count):
        image, boxes = draw_frame([(150 + 200 * column, 120 + 90 * index, 50) for column in range(4)], seed=index)
        save_image(image, directory / f"{index}.png")
        lines += [f"{index}.png,{left},{top},{right - left},{bottom - top}" for left, top, right, bottom in boxes]
    (directory / "boxes.csv").write_text("\n".join(lines))
    return directory
