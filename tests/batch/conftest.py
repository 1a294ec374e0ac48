import hashlib

import pytest

from mothtrap.inference.insect_detector import DetectorNetwork

_detections = {}


@pytest.fixture(scope="module", autouse=True)
def memoise_detector():
    """These tests process the same frames many times, and the shipped detector is most of the cost."""
    detect = DetectorNetwork.detect

    def detect_once(network, image, min_score):
        key = (hashlib.sha256(image.tobytes()).digest(), image.shape, min_score)
        if key not in _detections:
            _detections[key] = detect(network, image, min_score)
        return _detections[key].copy()

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(DetectorNetwork, "detect", detect_once)
        yield
