"""A simulated night, saved as photos and counted as any archive is."""

from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple
from zoneinfo import ZoneInfo

import cv2
import numpy as np

from mothtrap.batch.annotation import Annotator
from mothtrap.batch.process import ProcessOptions, ProcessSummary, process_inputs
from mothtrap.config import Config
from mothtrap.config.sheet import SheetSettings
from mothtrap.config.station import TrapSettings
from mothtrap.frames import Box
from mothtrap.io.csv_tables import read_csv
from mothtrap.io.progress import track_progress
from mothtrap.records.visit import Visit
from mothtrap.simulation.night import NightPlan, SimulatedNight
from mothtrap.simulation.night_sprites import draw_sheet
from mothtrap.simulation.species_sprites import SPECIES, draw_species
from mothtrap.store import Store

PLAN = NightPlan(
    seed=3,
    frame_count=120,
    moth_count=12,
    mean_present_count=7,
    width_px=2880,
    height_px=1620,
    edge_fraction=0,
    touching_fraction=0,
)
CONFIG = Config(
    trap=TrapSettings(
        id="demo", latitude=56.0, longitude=10.0, timezone=ZoneInfo("Europe/Copenhagen"), location_name="Simulated"
    ),
    sheet=SheetSettings(width_mm=320),
)


class DemoResult(NamedTuple):
    """The counts, visits and annotated image of a demo run."""

    summary: ProcessSummary
    visits: list[Visit]
    image_path: Path


def run_demo(output_directory: Path) -> DemoResult:
    """Simulate a night, process it into `output_directory`, and annotate its busiest frame."""
    random = np.random.default_rng(PLAN.seed)
    sprites = [draw_species(species, random) for species in SPECIES]
    sheet = np.asarray(cv2.convertScaleAbs(draw_sheet(random, PLAN.width_px, PLAN.height_px), alpha=0.88), np.uint8)
    night, summary = SimulatedNight(PLAN, sprites, sheet), ProcessSummary()
    with TemporaryDirectory() as temp_directory:
        photos = Path(temp_directory, "photos")
        names = [path.name for path in track_progress(night.save_photos(photos), "Simulating", PLAN.frame_count)]
        process_inputs([photos], output_directory, CONFIG, ProcessOptions(boxes=True, simulated=True), summary)
    with Store(output_directory, CONFIG.storage) as store:
        visits = store.visits(CONFIG.trap.id)

    track_boxes = defaultdict(list)
    for row in read_csv(output_directory / "boxes.csv", ["file", "track_id", *Box._fields]):
        track_boxes[row.get_text("file")].append((row.get_text("track_id"), Box(*map(row.get_integer, Box._fields))))
    busiest = night.render_frame(names.index(max(names, key=lambda name: len(track_boxes[name]))))
    annotator, image_path = Annotator(), output_directory / "sheet.png"
    annotator.update_labels(visit for visit in visits if visit.start <= busiest.time)
    image_path.write_bytes(cv2.imencode(".png", annotator.draw_tracks(busiest, track_boxes[busiest.key]))[1].tobytes())
    return DemoResult(summary, visits, image_path)
