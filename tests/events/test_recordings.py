import hashlib
import json

import faery
import h5py
import hdf5plugin
import numpy as np
import pytest

from mothtrap import read_events
from mothtrap.errors import InputError
from mothtrap.events.raw_reader import RawRecording
from mothtrap.events.recordings import open_recording
from mothtrap.kernels.events import EVENT, Sensor, join_events, make_events
from mothtrap.simulation.raw_files import create_raw_header, encode_evt3, write_raw

HD = Sensor(1280, 720)
EVENTS = make_events([3, 1279, 0], [4, 719, 9], [1, 0, 1], [5, 6, 20_000_000])


def read_event_list(path):
    return join_events(list(read_events(path))).tolist()


def hash_events(chunks):
    events = join_events(list(chunks))
    return hashlib.sha256(np.column_stack([events[field] for field in "xypt"]).astype("<i8")).hexdigest()


@pytest.mark.filterwarnings("error")
def test_real_recordings_match_reference_hashes(real_data):
    for name, reference in json.loads((real_data / "events/expected.json").read_text()).items():
        path = real_data / "events" / name
        recording = RawRecording(path, chunk_bytes=4099)
        assert (
            hash_events(read_events(str(path))) == hash_events(recording) == reference["expected"]["sha256_xypt_i64le"]
        ), name
        assert recording.trigger_count == reference.get("triggers", 0)
        assert recording.sensor == (Sensor(reference["width"], reference["height"]) if "width" in reference else None)


def test_simulator_output_matches_third_party_decoder(tmp_path):
    evt3 = pytest.importorskip("evt3")
    rng = np.random.default_rng(0)
    t, y, p, x = np.unique(np.column_stack([rng.integers(top, size=3000) for top in (40, 3, 2, 60)]), axis=0).T
    events = make_events(x, y, p, t * 900_001)
    write_raw(tmp_path / "a.raw", events, HD)
    decoded = evt3.Decoder().feed(encode_evt3(events))
    assert read_event_list(tmp_path / "a.raw") == events.tolist()
    assert make_events(decoded.x, decoded.y, decoded.polarity, decoded.timestamp).tolist() == events.tolist()


@pytest.mark.parametrize(
    ("header", "encoding", "sensor"),
    [
        ("format EVT3;width=320;height=240|end", "EVT3", (320, 240)),
        ("format EVT3|geometry 1280x720", "EVT3", HD),
        ("Date 2020-09-25 07:48:31|system_ID 21|evt 2.0", "EVT2", (640, 480)),
        ("date 2020-09-25 07:48:31|system_ID 48|evt 3.0", "EVT3", HD),
        ("system_ID 28", "EVT2", (640, 480)),
        ("system_ID 40", "EVT3", (640, 480)),
        ("system_ID 39|evt 3.0", "EVT3", HD),
        ("system_ID 21|integrator_name Other|evt 2.0", "EVT2", None),
        ("evt 2.1|system_ID 49", "EVT2.1 legacy", HD),
        ("evt 2.1|system_ID 55|generation 4.2", "EVT2.1", HD),
        ("endianness legacy|format EVT21;endianness=little;height=320;width=320|end", "EVT2.1", (320, 320)),
        ("endianness legacy|evt 2.1|sensor_generation 4.1", "EVT2.1 legacy", HD),
        ("evt 3.0\r|end\r", "EVT3", None),
    ],
)
def test_header_forms(tmp_path, header, encoding, sensor):
    (tmp_path / "a.raw").write_bytes("".join(f"% {line}\n" for line in header.split("|")).encode())
    recording = open_recording(tmp_path / "a.raw")
    assert (recording.encoding, recording.sensor) == (encoding, sensor)
    assert (recording.start_time is not None) == ("ate 2020" in header)


@pytest.mark.parametrize("header", [b"% evt 3.0\n% end\n", b"% evt 3.0\n"])
@pytest.mark.parametrize("first_word", [b"%\x80", b"% "])
def test_data_may_begin_with_a_percent_sign(tmp_path, header, first_word):
    (tmp_path / "a.raw").write_bytes(header + first_word + b"\x25\x80\x0a\x00\x01\x20")
    assert read_event_list(tmp_path / "a.raw") == [(1, 10, 0, 0x25 << 12)]


def test_truncated_raw_file_yields_its_events_and_warns(tmp_path):
    (tmp_path / "a.raw").write_bytes(create_raw_header(HD) + encode_evt3(EVENTS)[:-1])
    with pytest.warns(UserWarning, match=r"a\.raw is cut off"):
        assert read_event_list(tmp_path / "a.raw") == EVENTS[:2].tolist()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("photo.raw", b"\xff\xd8\xff" + bytes(5000), "header"),
        ("empty.raw", b"", "header"),
        ("notes.dat", b"% my notes\nhello", "names no format"),
        ("new.raw", b"% format EVT4;height=720;width=1280\n", "EVT4"),
        ("twice.raw", b"% format EVT3;height=720;width=1280\n% geometry 640x480\n", "both 1280x720 and 640x480"),
        ("huge.raw", b"% evt 3.0\n% geometry 99999x99999\n", "99999"),
        ("visits.csv", b"night,taxon\n2026-06-01,Noctua\n", "no columns"),
        ("fraction.csv", b"x,y,t,p\n1,2,0.003,1\n", "seconds or milliseconds"),
        ("twice.csv", b"x,y,t,time,p\n1,2,3,3,1\n", "two columns"),
        ("noise.raw", b"% evt 3.0\n% end\n" + b"\x99" * 100, "no valid event"),
        ("text.aedat4", b"hello", "cannot be read"),
        ("negative.csv", b"x,y,t,p\n-1,2,3,1\n", "x -1"),
        ("word.csv", b"x,y,t,p\n1,2,3,1\n1,two,4,0\n", "line 3"),
        ("sheet.csv", b"x,y,t,p\n#VALUE!,2,3,1\n", "line 2"),
        ("text.h5", b"hello", "cannot be read"),
    ],
)
def test_invalid_recording_error_names_file_and_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_event_list(tmp_path / name)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "text",
    [
        "x,y,t,p\n3,4,5,1\n1279,719,6,0\n0,9,20000000,1\n",
        "# from NumPy\n# y,x,t,p\n4,3,5,1\n719,1279,6,0\n9,0,20000000,1\n",
        "t,x@1280,y@720,on\r\n5,3,4,1\r\n6,1279,719,0\r\n20000000,0,9,1\r\n",
        "3\t4\t1\t5\n1279\t719\t0\t6\n0\t9\t1\t20000000\n",
        "5,3,4,True\n6,1279,719,False\n20000000,0,9,True\n",
        "# a comment\n0.000005 3 4 1\n0.000006  1279 719 0\n20.000000 0 9 1\n",
        "x;y;time (ms);p\n3;4;0,005;1\n1279;719;0,006;0\n0;9;20000;1\n",
        "x,y,t_ns,p\n3,4,5000,1\n1279,719,6000,0\n0,9,20000000000,1\n",
        "3,4,5,1\n1279,719,6,-1\n0,9,20000000,1",
        "%geometry:1280,720\n3,4,1,5\n1279,719,0,6\n0,9,1,20000000\n",
        "\ufefft,x,y,p\r\n5,3,4,1\r\n6,1279,719,0\r\n2e7,0,9,1\r\n\r\n",
        "Track 7\n\nX; Y; Timestamp; Polarity; note\n3;4;5;1;a\n1279;719;6;0;\n0;9;20000000;1;b\n",
        'x,y,t,p\n3,4,5,1\n"1279","719","6","0"\n0,9,20000000,1\n,,,\n',
    ],
)
def test_csv_dialects_yield_the_same_events(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    assert read_event_list(tmp_path / "a.csv") == EVENTS.tolist()


def test_csv_with_truncated_last_line_warns(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,t,p\n3,4,5,1\n1279,71")
    with pytest.warns(UserWarning, match="cut off"):
        assert read_event_list(tmp_path / "a.csv") == EVENTS[:1].tolist()


def test_hdf5(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["CD/events"] = EVENTS
        file.attrs["geometry"] = "1280x720"
    assert read_event_list(tmp_path / "a.h5") == EVENTS.tolist()
    assert open_recording(tmp_path / "a.h5").sensor == HD


def test_incomplete_hdf5_warns_and_non_numeric_hdf5_is_rejected(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("CD/events", (10**12,), EVENT, chunks=(3,))[:3] = EVENTS
    with pytest.warns(UserWarning, match="not written to its end"):
        assert read_event_list(tmp_path / "a.h5") == EVENTS.tolist()
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["CD/events"] = np.zeros(3, [(field, "S3") for field in "xypt"])
    with pytest.raises(InputError, match="of numbers"):
        read_event_list(tmp_path / "a.h5")


@pytest.mark.skipif(h5py.h5z.filter_avail(36559), reason="the ECF plugin is installed")
def test_hdf5_compressed_with_ecf_error_names_the_plugin(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file.create_dataset("CD/events", (3,), EVENT, compression=36559, allow_unknown_filter=True)
    with pytest.raises(InputError, match=r"hdf5_ecf.*HDF5_PLUGIN_PATH"):
        read_events(tmp_path / "a.hdf5")


def test_blosc_hdf5_in_dsec_layout(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in "xypt":
            file.create_dataset(f"events/{name}", data=EVENTS[name] - 5 * (name == "t"), **hdf5plugin.Blosc())
        file["t_offset"] = 5
    assert read_event_list(tmp_path / "a.h5") == EVENTS.tolist()


def test_hdf5_without_a_readable_event_is_an_error(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("CD/events", (3,), EVENT, compression="gzip").id.write_direct_chunk((0,), b"damaged")
    with pytest.raises(InputError, match="no event can be read"):
        read_event_list(tmp_path / "a.h5")


@pytest.mark.parametrize("name", ["a.aedat4", "a.es", "a.csv"])
def test_files_written_by_faery(tmp_path, name):
    events = np.array([(t, x, y, p) for x, y, p, t in EVENTS.tolist()], faery.EVENTS_DTYPE)
    faery.events_stream_from_array(events, HD).to_file(tmp_path / name, zero_t0=False)
    assert read_event_list(tmp_path / name) == EVENTS.tolist()
    assert open_recording(tmp_path / name).sensor == HD


@pytest.mark.parametrize(
    ("time_unit", "step_us", "unit_name"), [("ms", 1000, "milliseconds"), ("ns", 1, "nanoseconds")]
)
def test_implausible_time_unit_is_rejected_by_name_unless_stated(tmp_path, time_unit, step_us, unit_name):
    rng = np.random.default_rng(0)
    x, y, p = rng.integers((6, 6, 2), size=(5000, 3)).T
    t_us = np.sort(rng.integers(300_000, size=5000)) // step_us * step_us
    for name, t in (("us.csv", t_us), ("other.csv", t_us * 1000 // step_us**2)):
        np.savetxt(tmp_path / name, np.column_stack([x, y, t, p]), "%d", ",", header="x,y,t,p")
    with pytest.raises(InputError, match=f"look like {unit_name}"):
        read_events(tmp_path / "other.csv")
    assert join_events(list(read_events(tmp_path / "other.csv", time_unit))).tolist() == read_event_list(
        tmp_path / "us.csv"
    )


def test_csv_error_gives_the_line_number_beyond_the_first_block(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,t,p\n" + "100,200,3000,1\n" * 100_000 + "1,2,three,1\n")
    with pytest.raises(InputError, match="line 100002: '1,2,three,1'"):
        read_event_list(tmp_path / "a.csv")
