"""Small sets of flights on disk, rendered from point insects."""

import numpy as np

from mothlab.datasets.point_insects import create_straight_flight, render_point_insect

INSECT_PARAMETERS = {
    "bee": {"wingbeat_hz": 220, "body_mm": 13, "wing_mm": 9},
    "dragonfly": {"wingbeat_hz": 30, "body_mm": 60, "wing_mm": 14},
    "butterfly": {"wingbeat_hz": 12, "body_mm": 15, "wing_mm": 45},
}


def generate_track_events(name, rng, duration_s=0.1, events_per_s=8000):
    insect = create_straight_flight(
        [-80, 0, 1000],
        [rng.uniform(0.6, 1), 0.1, 0],
        0,
        duration_s,
        events_per_s=events_per_s,
        roll=0,
        **INSECT_PARAMETERS[name],
    )
    events = render_point_insect(insect, rng)
    return events[np.argsort(events["t"])]


def write_paper_download(directory, track_count=8):
    """As its README describes it, with a class that the paper leaves out. The last two tracks of a class are tested."""
    rng, lines = np.random.default_rng(0), ["train,insect,mu-3_0_0"]
    fragments = directory / "fragmented_trajectories" / "100ms_4096pts_2048minpts_fps_sor_norm_shufflet"
    for name in INSECT_PARAMETERS:
        scene = f"hn-{name[:3]}-1"
        (fragments / name).mkdir(parents=True)
        (directory / "full_trajectories" / scene).mkdir(parents=True)
        for track in range(track_count):
            events = generate_track_events(name, rng, 0.2)
            rows = np.column_stack([events[field] for field in "xytp"])
            whole = directory / "full_trajectories" / scene / f"{track}_{name[:3]}_pts{len(rows)}_start0.csv"
            np.savetxt(whole, rows, "%d", ",", header="x,y,t,p", comments="")
            for part in range(2):
                xyz = rng.permutation(rows[rows[:, 2] // 100_000 == part, :3]) * [1, 1, 0.002]
                xyz -= xyz.mean(axis=0)
                xyz /= np.linalg.norm(xyz, axis=1).max()
                np.savetxt(
                    fragments / name / f"{scene}_{track}_{part}.csv", xyz, "%.5f", ",", header="x,y,t", comments=""
                )
                lines.append(f"{'test' if track >= track_count - 2 else 'train'},{name},{scene}_{track}_{part}")
    (fragments / "train_test_split_7030.txt").write_text("\r\n".join(lines) + "\r\n")
    (fragments / "fragments.csv").write_text("scene,instance_id\n")
    other = directory / "fragmented_trajectories" / "100ms_2048pts_1024minpts_fps_norm_shufflet"
    other.mkdir()
    (other / "train_test_split_7030.txt").write_text("train,bee,absent_0_0\n")
    return fragments
