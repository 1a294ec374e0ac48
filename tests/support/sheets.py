"""Small synthetic scenes, and a harness that feeds them to the sheet pipeline."""

from datetime import UTC, date, datetime, timedelta
from functools import cache

import cv2
import numpy as np

from mothtrap.config.sheet import SheetSettings
from mothtrap.frames import Frame
from mothtrap.inference.insect_detector import InsectDetector
from mothtrap.inference.moth_classifier import MothClassifier
from mothtrap.io.resize import downscale_for_detection
from mothtrap.sheet.pipeline import SheetPipeline
from mothtrap.simulation.night_sprites import draw_moth, draw_sheet, spread_wings

NIGHT, DUSK = date(2024, 6, 1), datetime(2024, 6, 1, 22, tzinfo=UTC)
SHEET = draw_sheet(np.random.default_rng(0), 960, 540)
DEFAULT_SETTINGS = SheetSettings()

get_classifier = cache(MothClassifier)
get_detector = cache(InsectDetector)


@cache
def _get_sprite(seed):
    return cv2.cvtColor(draw_moth(np.random.default_rng(seed)).rgba, cv2.COLOR_RGBA2mRGBA)


def add_moth(image, x, y, seed=0, rotation_deg=0, length_px=70, blur_px=0, wings_rad=()):
    rgba = _get_sprite(seed)
    rgba = cv2.resize(rgba, None, fx=length_px / len(rgba), fy=length_px / len(rgba), interpolation=cv2.INTER_AREA)
    rgba = spread_wings(rgba, wings_rad) if wings_rad else rgba
    centre = (rgba.shape[1] / 2, rgba.shape[0] / 2)
    matrix = cv2.getRotationMatrix2D(centre, rotation_deg, 1)
    matrix[:, 2] += (x - centre[0], y - centre[1])
    layer = cv2.warpAffine(rgba, matrix, image.shape[1::-1])
    layer = cv2.blur(layer, (blur_px, blur_px)) if blur_px else layer
    return cv2.add(cv2.multiply(image, cv2.merge([255 - layer[..., 3]] * 3), scale=1 / 255), layer[..., :3])


def shift_image(image, shift_x_px, shift_y_px, rotation_deg=0):
    matrix = cv2.getRotationMatrix2D((480, 270), rotation_deg, 1)
    matrix[:, 2] += (shift_x_px, shift_y_px)
    return cv2.warpAffine(image, matrix, image.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)


class PipelineHarness:
    """Records the latest revision of each visit, each track's box in each frame, and the full decodes."""

    def __init__(self, interval_s=2.0, settings=DEFAULT_SETTINGS, night=NIGHT, time=DUSK, classifier=None, **options):
        self.pipeline = SheetPipeline(
            settings,
            classifier or get_classifier(),
            trap="t",
            stream="s",
            night=night,
            frame_interval_s=interval_s,
            detector=get_detector(),
            **options,
        )
        self.interval, self.time = timedelta(seconds=interval_s), time
        self.records, self.crops, self.boxes, self.decoded_frames = {}, {}, [], set()

    def feed(self, *images, repeat=1, max_keyframe_count=None):
        for image in images:
            small = downscale_for_detection(image)

            def decode(image=image):
                self.decoded_frames.add(len(self.boxes))
                return image

            for _ in range(repeat):
                frame = Frame(str(self.time), self.time, small, *image.shape[1::-1], decode)
                self.boxes.append(dict(self.pipeline.update(frame)))
                self.pipeline.classify_keyframes(max_keyframe_count)
                self.time += self.interval
        return self._collect_changes()

    def finish(self):
        self.pipeline.finish()
        return self._collect_changes().visits

    @property
    def visits(self):
        return sorted((visit for visit in self.records.values() if visit.state != "retracted"), key=lambda v: v.start)

    def get_centre(self, visit, frame_index):
        x, y, width, height = self.boxes[frame_index][visit.id]
        return x + width / 2, y + height / 2

    def _collect_changes(self):
        for visit, crop in self.pipeline.take_changes():
            self.records[visit.id] = visit
            if crop is not None:
                self.crops[visit.id] = crop
        return self
