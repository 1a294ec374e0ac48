from datetime import date

import pytest

from mothtrap.batch.file_names import TimePattern, get_camera_path, parse_file_name
from mothtrap.errors import InputError


@pytest.mark.parametrize(
    ("stem", "camera", "clock"),
    [
        ("63-20190826004553-01", "", "2019-08-26T00:45:53"),
        ("2019-20190826004553-01", "", "2019-08-26T00:45:53"),
        ("cam1-63-20190826004553-01", "cam1", "2019-08-26T00:45:53"),
        ("01-20231110214539-snapshot", "", "2023-11-10T21:45:39"),
        ("20220810232637-00-16", "", "2022-08-10T23:26:37"),
        ("2022_08_10-20220810232637-00", "", "2022-08-10T23:26:37"),
        ("20220622000459-108-snapshot", "", "2022-06-22T00:04:59"),
        ("20250613022959-snapshot", "", "2025-06-13T02:29:59"),
        ("adeptTurca_2025_01_27__02_55_06_HDR0", "adeptTurca", "2025-01-27T02:55:06"),
        ("insdet-cam01_2026-04-16_18-38-41-142032", "insdet-cam01", "2026-04-16T18:38:41.142032"),
        ("insdet-cam-02_2026-04-16_18-38-41-142032_timelapse", "insdet-cam-02", "2026-04-16T18:38:41.142032"),
        ("20230124191342", "", "2023-01-24T19:13:42"),
        ("NSCF----_250927194802_0017", "NSCF", "2025-09-27T19:48:02"),
        ("NSCF----_20250927194802_0017", "NSCF", "2025-09-27T19:48:02"),
        ("Lepmon#SN010030_TH_J_2025-07-03_T_0308", "Lepmon#SN010030_TH_J", "2025-07-03T03:08:00"),
        ("IMG_20240601_221503", "", "2024-06-01T22:15:03"),
        ("frame_0042_2024-06-01 22.15.03", "", "2024-06-01T22:15:03"),
        ("0042_2024-06-01T22-15-03Z", "", "2024-06-01T22:15:03+00:00"),
        ("20240601T221503+0200", "", "2024-06-01T22:15:03+02:00"),
    ],
)
def test_camera_and_time_of_each_naming_scheme(stem, camera, clock):
    parsed = parse_file_name(stem)
    assert (parsed.camera, parsed.clocks[0].isoformat()) == (camera, clock)


@pytest.mark.parametrize(
    ("stem", "day"),
    [
        ("DSC_0390", None),
        ("2023_WS1_0611_0310_WSCT3059", None),
        ("20191345256161", None),
        ("2021-07-02_0007", date(2021, 7, 2)),
        ("2020_08_08_Lichtfang_6863", date(2020, 8, 8)),
    ],
)
def test_counter_is_not_parsed_as_a_time(stem, day):
    assert (parse_file_name(stem).clocks, parse_file_name(stem).day) == ((), day)


@pytest.mark.parametrize(
    "directory",
    [
        "/a/trap-7/2022_08_10",
        "/a/trap-7/2022/08/11",
        "/a/trap-7/photos/20230124",
        "/a/trap-7_2025-01-26",
        "/a/trap-7/data/2026-04-16/2026-04-16_18-38-40",
        "/a/trap-7/DCIM/101MEDIA",
        "/a/10.08.2022/trap-7",
    ],
)
def test_dated_directories_share_a_camera_path(directory):
    assert get_camera_path(directory, {22, 23}) == ("a", "trap-7")


def test_time_pattern_can_span_directory_and_name():
    parsed = TimePattern("%d.%m.%y/%H%M").parse_path("/a/06.07.25", "2355")
    assert parsed.clocks[0].isoformat() == "2025-07-06T23:55:00"


@pytest.mark.parametrize("pattern", ["%Y%m%d", "%Y%m%d%H%M%M", "%Y%y%m%d%H%M", "%Y%m%d%H%M%f", "%Y%m%d%H%M%"])
def test_invalid_time_pattern_is_rejected(pattern):
    with pytest.raises(InputError, match="--time-pattern"):
        TimePattern(pattern)
