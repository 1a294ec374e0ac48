"""From a tree of files to sequences of frames."""

import os
import struct
import tracemalloc
from datetime import UTC, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from mothtrap.batch.diagnostics import Diagnostics
from mothtrap.batch.discovery import FileScanner
from mothtrap.batch.file_names import TimePattern
from mothtrap.batch.file_times import TimeOptions
from mothtrap.batch.frame_loader import FrameLoader
from mothtrap.batch.sequences import build_sequences
from mothtrap.batch.timestamps import to_local_time
from mothtrap.errors import InputError

COPENHAGEN = ZoneInfo("Europe/Copenhagen")
SUMMER_TIME_END = datetime(2019, 10, 27, 1, tzinfo=UTC)


def create_files(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
        os.utime(root / name, (0, 0))


def scan(*paths, zone=COPENHAGEN, **options):
    diagnostics = Diagnostics()
    directories = FileScanner(paths, paths[0] / "out", diagnostics).scan_directories()
    return build_sequences(directories, TimeOptions(zone, **options), diagnostics), diagnostics


def get_labels(root):
    return [[file.label for file in sequence] for sequence in scan(root)[0]]


def get_times(sequence):
    return [to_local_time(file.utc_s, sequence.zone).isoformat(timespec="minutes") for file in sequence]


def load_frames(sequence, diagnostics, **options):
    return [item.frame for item in FrameLoader(sequence, diagnostics, **options)]


def write_photo(path, time=None, offset=None, red=200, maker_note=None, orientation=None):
    exif = Image.Exif()
    exif[0x8769] = {tag: value for tag, value in ((0x9003, time), (0x9011, offset), (0x927C, maker_note)) if value}
    if orientation:
        exif[0x0112] = orientation
    image = Image.new("RGB", (800, 450), (red, 100, 50))
    image.paste((0, 0, 0), (200, 100, 300, 200))
    image.save(path, exif=exif)


def write_video(path, frame_count, frames_per_s, codec="mp4v"):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), frames_per_s, (640, 360))
    for _ in range(frame_count):
        writer.write(np.full((360, 640, 3), (50, 100, 200), np.uint8))
    writer.release()


def write_h264(path, **metadata):
    with av.open(str(path), "w") as container:
        container.metadata.update(metadata)
        stream = container.add_stream("h264", rate=1, width=64, height=48)
        for level in range(4):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), level, np.uint8), "rgb24")))
        container.mux(stream.encode())


def test_files_are_ordered_by_time_then_by_frame_number(tmp_path):
    names = ["99-20190901033210-9.jpg", "99-20190901033210-10.JPG", "100-20190901033212-00.png"]
    create_files(tmp_path, *names)
    assert get_labels(tmp_path) == [names]


@pytest.mark.parametrize(
    "names",
    [
        ["2022_08_10/20220810235959-00-1.jpg", "2022_08_11/20220811000001-00-1.jpg"],
        ["2022/08/10/23/20220810235959.jpg", "2022/08/11/00/20220811000001.jpg"],
        ["cam_100822_235959.jpg", "cam_110822_000001.jpg"],
        ["012345678901234-28-4-08102022235959-A001.jpg", "012345678901234-27-3-08112022000001-A002.jpg"],
        ["2022-08-10/23-59-59.jpg", "2022-08-11/00-00-01.jpg"],
    ],
)
def test_night_is_joined_across_midnight(tmp_path, names):
    create_files(tmp_path, *names)
    for name in names:
        write_photo(tmp_path / name)
    (sequence,), diagnostics = scan(tmp_path)
    assert get_times(sequence) == ["2022-08-10T23:59+02:00", "2022-08-11T00:00+02:00"]
    assert (sequence.clock_trusted, diagnostics) == (True, Diagnostics())


@pytest.mark.parametrize(
    "names",
    [
        ["a/20230124191342.jpg", "b/20230124191343.jpg"],
        ["DIOPSIS-1/photos/20230124/20230124191342.jpg", "DIOPSIS-2/photos/20230124/20230124201342.jpg"],
        ["ant_2025_01_27__02_55_06_HDR0.jpg", "bee_2025_01_27__02_56_06_HDR0.jpg"],
        ["2023-01-24/20230124191342.jpg", "20230124/20230124191342.jpg"],
        ["2023-01-24/01/20230124191342.jpg", "2023-01-24/02/20230124191343.jpg"],
        ["20220811000001.jpg", "20220811220000.jpg"],
    ],
)
def test_cameras_and_nights_are_separate_sequences(tmp_path, names):
    create_files(tmp_path, *names)
    assert get_labels(tmp_path) == [[name] for name in names]


def test_cameras_timed_by_exif_are_separated_by_name_prefix(tmp_path):
    for minute, stem in enumerate(["2023_WS1_0611_0310_WSCT3059", "2023_WS6up_0611_0245_WSCT7489"]):
        write_photo(tmp_path / f"{stem}.JPG", f"2023:06:12 03:0{minute}:00")
    assert [sequence.camera_path[-1] for sequence in scan(tmp_path)[0]] == ["WS1", "WS6up"]


def test_derived_hidden_and_repeated_files_are_ignored(tmp_path):
    stem = "box_2025_01_27__02_55_06"
    create_files(tmp_path, *(f"{stem}_HDR{n}.jpg" for n in range(3)), f"._{stem}.jpg", f"patches/{stem}.jpg", "a.pdf")
    create_files(tmp_path, f"{stem}_ID3_crop.jpg", f"{stem}_overlay.jpg", "out/visits.csv", "out/crops/a/b.jpg")
    (tmp_path / "loop").symlink_to(tmp_path)
    (sequence,), diagnostics = scan(tmp_path, tmp_path / "loop", tmp_path / f"{stem}_HDR0.jpg")
    assert [file.name for file in sequence] == [f"{stem}_HDR0.jpg"]
    assert ([Path(file).name for file, _ in diagnostics.skipped], diagnostics.ignored.total()) == (["a.pdf"], 6)


@pytest.mark.parametrize(
    ("evidence", "seconds"),
    [
        ("event numbers", range(-7200, 7200, 420)),
        ("modification times", range(-7200, 7200, 420)),
        ("gaps", range(-30, 30, 2)),
        ("gaps", range(600, 7200, 420)),
        ("gaps", range(-7200, -600, 420)),
    ],
)
def test_repeated_hour_at_the_end_of_summer_time(tmp_path, evidence, seconds):
    times = [SUMMER_TIME_END + timedelta(seconds=second) for second in seconds]
    for index, time in enumerate(times):
        name = f"{index if evidence == 'event numbers' else 7}-{time.astimezone(COPENHAGEN):%Y%m%d%H%M%S}-00.jpg"
        create_files(tmp_path, name)
        if evidence == "modification times":
            os.utime(tmp_path / name, (index, index))
    (sequence,), _ = scan(tmp_path)
    assert [file.utc_s for file in sequence] == [time.timestamp() for time in times]


@pytest.mark.parametrize("second_time", ["030001", "020001"])
def test_start_of_summer_time_leaves_no_gap(tmp_path, second_time):
    create_files(tmp_path, "20190331015959.jpg", f"20190331{second_time}.jpg")
    (sequence,), _ = scan(tmp_path)
    assert sequence.end_s - sequence.start_s == 2


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"time": "2024:06:02 24:01:00"}, "2024-06-02T00:01+02:00"),
        ({"time": "2024:06:02 00:01:00", "offset": "-5:00"}, "2024-06-02T07:01+02:00"),
        ({"time": "2024-06-02T00:01:00", "offset": "   :  "}, "2024-06-02T00:01+02:00"),
        ({"maker_note": b"\x01\xf1".ljust(22) + struct.pack("<6H", 0, 1, 0, 6, 2, 2024)}, "2024-06-02T00:01+02:00"),
        ({"maker_note": b"RECONYXH2".ljust(62) + struct.pack("<6H", 0, 1, 0, 6, 2, 2024)}, "2024-06-02T00:01+02:00"),
        ({"maker_note": b"RECONYXUF".ljust(59) + struct.pack("<5BH", 0, 1, 0, 2, 6, 2024)}, "2024-06-02T00:01+02:00"),
    ],
)
def test_exif_time_forms(tmp_path, tags, expected):
    write_photo(tmp_path / "DSC_0001.JPG", **tags)
    write_photo(tmp_path / "logo.jpg", "0001:01:01 00:00:00")
    (sequence,), diagnostics = scan(tmp_path)
    assert get_times(sequence) == [expected]
    assert diagnostics.skipped == [(str(tmp_path / "logo.jpg"), "no time in its name or EXIF")]


@pytest.mark.parametrize(
    ("stem", "offset", "source", "expected", "is_trusted"),
    [
        ("PXL_20210410_200000123", "+02:00", None, "2021-04-10T22:00", True),
        ("cam_100421_220000", None, None, "2021-04-10T22:00", True),
        ("19700101000100", None, None, "2021-04-10T22:00", True),
        ("20210410200000", None, None, "2021-04-10T20:00", False),
        ("20210410200000", None, "name", "2021-04-10T20:00", True),
        ("20210410200000", None, "exif", "2021-04-10T22:00", True),
    ],
)
def test_name_time_is_checked_against_exif(tmp_path, stem, offset, source, expected, is_trusted):
    write_photo(tmp_path / f"{stem}.jpg", "2021:04:10 22:00:00", offset)
    (sequence,), diagnostics = scan(tmp_path, source=source)
    assert (get_times(sequence), sequence.clock_trusted) == ([f"{expected}+02:00"], is_trusted)
    assert any("disagree" in warning for warning in diagnostics.warnings) != is_trusted


@pytest.mark.parametrize("stem", ["19700101000100", "20000603220000", "20190101000200", "20990603220000"])
def test_implausible_clock_is_untrusted(tmp_path, stem):
    create_files(tmp_path, f"{stem}.jpg")
    (sequence,), diagnostics = scan(tmp_path)
    assert (sequence.clock_trusted, len(diagnostics.warnings)) == (False, 1)


def test_ambiguous_date_order_needs_a_pattern(tmp_path):
    create_files(tmp_path, "cam_07062025_220000.jpg")
    assert "--time-pattern" in scan(tmp_path)[1].skipped[0][1]
    (sequence,), _ = scan(tmp_path, pattern=TimePattern("%m%d%Y_%H%M%S"))
    assert (get_times(sequence), sequence.camera_path[-1]) == (["2025-07-06T22:00+02:00"], "cam")


@pytest.mark.parametrize("name", ["DSC_0001.JPG", "20240601235900.jpg"])
def test_zone_comes_from_exif_or_is_required(tmp_path, name):
    write_photo(tmp_path / name, "2024:06:01 23:59:00")
    with pytest.raises(InputError, match="--timezone"):
        scan(tmp_path, zone=None)
    write_photo(tmp_path / name, "2024:06:01 23:59:00", "-05:00")
    assert get_times(scan(tmp_path, zone=None)[0][0]) == ["2024-06-01T23:59-05:00"]


def test_numbered_photos_need_start_and_interval(tmp_path):
    for number in (9, 10):
        write_photo(tmp_path / f"frame{number}.png")
    assert "--start and --interval" in scan(tmp_path)[1].skipped[0][1]
    (sequence,), _ = scan(tmp_path, start=SUMMER_TIME_END, interval_s=2)
    assert [(file.name, file.utc_s - sequence.start_s) for file in sequence] == [("frame9.png", 0), ("frame10.png", 2)]


def test_photos_with_only_a_date_are_untrusted(tmp_path):
    write_photo(tmp_path / "2021-07-02_wine_0007.JPG")
    (sequence,), diagnostics = scan(tmp_path)
    assert (str(sequence.night), sequence.clock_trusted, len(diagnostics.warnings)) == ("2021-07-02", False, 1)


@pytest.mark.parametrize("thread_count", [1, 3])
def test_frames_stay_in_order_past_an_unreadable_file(tmp_path, thread_count):
    for second in range(12):
        write_photo(tmp_path / f"202406012300{second:02}.jpg", red=20 * second)
    create_files(tmp_path, "20240601230005.jpg")
    (sequence,), diagnostics = scan(tmp_path)
    frames = load_frames(sequence, diagnostics, thread_count=thread_count)
    expected = pytest.approx([20 * second for second in range(12) if second != 5], abs=3)
    assert [frame.small[0, 0, 0] for frame in frames] == expected
    assert [frame.full()[449, 799, 0] for frame in frames] == expected
    assert len(diagnostics.skipped) == 1


def test_prefetching_is_bounded(tmp_path):
    for second in range(12):
        write_photo(tmp_path / f"202406012300{second:02}.png")
    (sequence,), diagnostics = scan(tmp_path)
    frames = iter(FrameLoader(sequence, diagnostics, thread_count=2))
    next(frames)
    for file in sorted(tmp_path.iterdir())[3:]:
        file.unlink()
    assert len(list(frames)) == 2


def test_most_common_orientation_applies_to_the_whole_night(tmp_path):
    for second, orientation in enumerate([1, 3, 6, 3]):
        write_photo(tmp_path / f"2024060123000{second}.jpg", orientation=orientation)
    (sequence,), diagnostics = scan(tmp_path)
    assert [frame.full()[300, 550].max() < 20 for frame in load_frames(sequence, diagnostics)] == [True] * 4
    assert len(diagnostics.warnings) == 1


def test_videos_are_joined_and_subsampled_to_five_frames_a_second(tmp_path):
    write_video(tmp_path / "1-20240601230000.mp4", 25, 25)
    write_video(tmp_path / "2-20240601230100.MP4", 2, 0.5)
    create_files(tmp_path, "3-20240601230200.mp4")
    (sequence,), diagnostics = scan(tmp_path)
    frames = load_frames(sequence, diagnostics)
    elapsed_s = [frame.time.timestamp() - sequence.start_s for frame in frames]
    assert elapsed_s == pytest.approx([0, 0.2, 0.4, 0.6, 0.8, 60, 62], abs=1e-3)
    assert frames[0].small[0, 0] == pytest.approx([200, 100, 50], abs=8)
    assert frames[0].full()[0, 0] == pytest.approx([200, 100, 50], abs=8)
    assert len(diagnostics.skipped) == 1


def test_video_time_comes_from_its_creation_time(tmp_path):
    write_h264(tmp_path / "RCNX0001.mp4", creation_time="2025-07-06T21:55:00Z")
    (sequence,), _ = scan(tmp_path)
    assert (get_times(sequence), sequence.clock_trusted) == (["2025-07-06T23:55+02:00"], True)


def test_raw_h264_stream_is_read_at_its_stated_rate(tmp_path):
    write_h264(tmp_path / "north_20250706_235500.h264")
    (sequence,), diagnostics = scan(tmp_path)
    assert [frame.time.second for frame in load_frames(sequence, diagnostics)] == [0, 1, 2, 3]


def test_video_without_a_time_ends_at_its_modification_time(tmp_path):
    write_video(tmp_path / "night.avi", 10, 10, "MJPG")
    os.utime(tmp_path / "night.avi", (1e9, 1e9))
    (sequence,), diagnostics = scan(tmp_path)
    assert (sequence.start_s, sequence.clock_trusted, len(diagnostics.warnings)) == (1e9 - 1, False, 1)
    (sequence,), diagnostics = scan(tmp_path, start=SUMMER_TIME_END, interval_s=60)
    assert load_frames(sequence, diagnostics, interval_s=60)[-1].time == SUMMER_TIME_END + timedelta(minutes=9)
    assert sequence.clock_trusted


def test_truncated_video_yields_its_frames_and_is_listed(tmp_path):
    write_video(path := tmp_path / "20240601230000.avi", 40, 1, "MJPG")
    os.truncate(path, path.stat().st_size // 2)
    (sequence,), diagnostics = scan(tmp_path)
    assert 10 < len(load_frames(sequence, diagnostics)) < 25
    assert "cut off" in diagnostics.skipped[0][1]


def test_video_of_the_same_event_as_the_photos_is_skipped(tmp_path):
    create_files(tmp_path, "1-20240601230000.mp4", *(f"1-2024060123000{second}-00.jpg" for second in range(1, 5)))
    (sequence,), diagnostics = scan(tmp_path)
    assert (len(sequence), len(diagnostics.skipped)) == (4, 1)


def test_sequence_holds_under_100_bytes_for_each_file(tmp_path):
    start = datetime(2024, 6, 1, 20, tzinfo=UTC)
    create_files(tmp_path, *(f"1-{start + timedelta(seconds=second):%Y%m%d%H%M%S}-00.jpg" for second in range(2000)))
    scan(tmp_path / "1-20240601200000-00.jpg")  # lazy imports
    tracemalloc.start()
    (sequence,), _ = scan(tmp_path)
    size_bytes, _ = tracemalloc.get_traced_memory()
    del sequence
    size_bytes -= tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 24 * 2000 < size_bytes < 100 * 2000
