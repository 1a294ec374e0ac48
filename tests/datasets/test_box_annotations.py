import json

import numpy as np
import pytest

from mothlab.datasets.box_annotations import read_labelled_frames
from mothtrap.errors import InputError
from tests.support.toy_moths import save_image

HEADER = "file,x,y,width,height,must_count\n"


def format_coco(image_id=1, width=200, file_name="a.png"):
    images = [{"id": 1, "file_name": file_name, "width": width, "height": 100}, {"id": 2, "file_name": "empty.png"}]
    return json.dumps({"images": images, "annotations": [{"image_id": image_id, "bbox": [20, 10, 40, 30]}]})


@pytest.fixture
def write_dataset(tmp_path):
    for name in ("a", "empty"):
        save_image(np.zeros((100, 200, 3), np.uint8), tmp_path / "images" / f"{name}.png")

    def write(name, text):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("boxes.csv", HEADER + "images/a.png,20,10,40,30,1\nimages/empty.png,,,,,"),
        ("boxes.csv", "\ufeffImage;X;Y;W;H\r\n" + "images\\a.png;20,0;10;40;30\r\n" * 2 + "images/empty.png\r\n"),
        ("annotations/instances_default.json", format_coco()),
        ("images/_annotations.coco.json", "\ufeff" + format_coco(file_name="C:\\export\\a.png")),
        ("labels/a.txt", "3 0.2 0.25 0.2 0.3\n\n"),
        ("images/a.txt", "0 0.2 0.25 0.2 0.3 0.91\r\n"),
        ("labels/a.txt", "0 0.1 0.1 0.3 0.1 0.2 0.4"),
    ],
    ids=["csv", "spreadsheet", "cvat", "coco beside images", "yolo", "yolo with score", "yolo polygon"],
)
def test_formats_give_same_boxes(write_dataset, name, text):
    frame, empty = read_labelled_frames(write_dataset(name, text))
    assert (frame.name, empty.name, empty.boxes.shape) == ("images/a.png", "images/empty.png", (0, 4))
    np.testing.assert_allclose(frame.boxes, [[20, 10, 60, 40]], atol=1e-3)


def test_optional_box_is_ignored_and_clipped(write_dataset):
    (frame,) = read_labelled_frames(write_dataset("boxes.csv", HEADER + "images/a.png,190,-5,40,30,0"))
    assert (frame.boxes.tolist(), frame.ignored_boxes.tolist()) == ([], [[190, 0, 200, 25]])


@pytest.mark.parametrize(
    ("name", "text", "error_message"),
    [
        ("notes.md", "", "holds no labelled frames"),
        ("boxes.csv", HEADER + "b.png,1,1,9,9,1", "line 2: file 'b.png' is not a file"),
        ("boxes.csv", HEADER + "images/a.png,1,1,,9,1", "width '' is not a number"),
        ("boxes.csv", HEADER + "images/a.png,1,1,9,9,maybe", "must be 1, 0 or empty"),
        ("boxes.csv", HEADER + "images/a.png,0.1,0.1,0.2,0.2,1", "must be in pixels"),
        ("boxes.csv", HEADER + "images/a.png,400,1,9,9,1", "200 x 100 pixels"),
        ("coco.json", '{"annotations": [', "is not a COCO file"),
        ("coco.json", format_coco(image_id=7), "image_id=7"),
        ("coco.json", format_coco(width=400), "labelled at 400 x 100"),
        ("coco.json", format_coco(file_name="b.png"), "'b.png' is not beside it"),
        ("labels/a.txt", "0 40 25 40 30", "line 1: expected a class"),
        ("labels/a.txt", "0 0.2 0.25 0.2 0.3\n0 0.2 x 0.2 0.3", "line 2: expected a class"),
    ],
)
def test_invalid_annotations_name_the_cause(write_dataset, name, text, error_message):
    with pytest.raises(InputError, match=error_message):
        read_labelled_frames(write_dataset(name, text))
