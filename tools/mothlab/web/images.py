"""The routes that serve images: crops, flight segments, source frames and sheet views."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from flask import Flask, Response, abort, request, send_file, send_from_directory
from numpy.typing import NDArray

from mothlab.datasets.segment_image import draw_segment
from mothlab.fleet.database import open_for_reading
from mothlab.fleet.queries.records import load_keyframe_location
from mothlab.web.request_context import get_kind_argument, get_services
from mothtrap.records.mqtt_codec import is_trap_id
from mothtrap.store.crop_cache import get_crop_path
from mothtrap.store.keyframes import load_keyframe_image

_MAX_FRAME_WIDTH_PX = 1920
_BOX_COLOUR_BGR = (76, 180, 240)


def register_routes(app: Flask) -> None:
    """Add the image routes to `app`."""
    app.add_url_rule("/crop", "crop", _send_crop)
    app.add_url_rule("/frame", "frame", _send_frame)
    app.add_url_rule("/view", "view", _send_sheet_view)


def get_view_directory(trap: str) -> Path:
    """Return the directory in which the collector stores the sheet views of `trap`."""
    return get_services().database_path.parent / "views" / trap


def _get_trap_argument() -> str:
    trap = request.args.get("trap", "")
    return trap if is_trap_id(trap) else abort(404, "There is no such trap.")


def _send_crop() -> Response:
    kind = get_kind_argument()
    path = get_crop_path(get_services().database_path.parent, kind, _get_trap_argument(), request.args.get("id", ""))
    if not path.is_file():
        abort(404, "The crop is not stored.")
    if kind == "visit":
        return send_file(path)
    try:
        events = np.load(path)
    except (ValueError, EOFError):
        abort(404, "The segment file is damaged.")
    return _encode_image(draw_segment(events), "png")


def _send_frame() -> Response:
    with open_for_reading(get_services().database_path) as connection:
        location = load_keyframe_location(connection, _get_trap_argument(), request.args.get("id", ""))
    if (frame := load_keyframe_image(location)) is None:
        abort(404, "The source frame cannot be read.")
    scale = min(_MAX_FRAME_WIDTH_PX / frame.shape[1], 1.0)
    image = cv2.cvtColor(cv2.resize(frame, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), cv2.COLOR_RGB2BGR)
    if location.box:
        x, y, width, height = (round(value * scale) for value in location.box)
        cv2.rectangle(image, (x - 6, y - 6), (x + width + 6, y + height + 6), _BOX_COLOUR_BGR, 4)
    return _encode_image(image, "jpeg")


def _send_sheet_view() -> Response:
    return send_from_directory(get_view_directory(_get_trap_argument()), request.args.get("name", ""))


def _encode_image(image: NDArray[Any], image_format: str) -> Response:
    return Response(cv2.imencode(f".{image_format}", image)[1].tobytes(), mimetype=f"image/{image_format}")
