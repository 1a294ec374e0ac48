"""Any sequence of operations on an archive ends with the counts of one clean run, and with every review."""

import shutil
from contextlib import closing, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from mothlab.fleet.card_import import import_card
from mothtrap.store import Store
from mothtrap.store.schema import connect
from tests.support.archives import read_rows, run_process, write_night
from tests.support.collector import ingest_outbox
from tests.support.records import review_record

FRAME_COUNT = 14
MOTHS = ((1, 99, (150, 150)), (2, 9, (480, 350)), (6, 99, (800, 130)))
TAXA = ("Noctua comes", "Noctua janthe", "Noctua orbona")


class SimulatedCrashError(Exception):
    pass


def get_moth_index(visit):
    return int(3 * visit.box[0])


def list_starts_and_taxa(rows):
    return [(datetime.fromisoformat(row["start"]).timestamp(), row["taxon"]) for row in rows]


class ArchiveMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.temp_directory = TemporaryDirectory()
        self.root = Path(self.temp_directory.name)
        self.camera, self.out = self.root / "in" / "north", self.root / "out"
        files = write_night(self.camera, MOTHS, FRAME_COUNT, step_px=0, seed=0)
        self.frames = [(file.name.split("-")[1], file.read_bytes()) for file in files]
        self.removed, self.name_format, self.numbers = set(), "7-{}-00.jpg", count()
        self.zone, self.trap, self.model = "Europe/Copenhagen", None, "first"
        self.reviewed = set()
        self.collector = connect(self.root / "trap.db")
        self.process()

    def write_files(self):
        shutil.rmtree(self.camera)
        self.camera.mkdir()
        for index, (time, content) in enumerate(self.frames):
            if index not in self.removed:
                (self.camera / self.name_format.format(time)).write_bytes(content)

    def process(self, out=None, source=None):
        options = ["--timezone", self.zone, *(["--trap", self.trap] if self.trap else [])]
        with patch("mothtrap.batch.jobs._PIPELINE_TRAP", self.model):  # a new detector changes every id
            run_process(source or self.root / "in", "--jobs", 1, out=out or self.out, zone=options)

    @rule(
        zone=st.sampled_from(["Europe/Copenhagen", "UTC", "Australia/Brisbane"]),
        trap=st.sampled_from([None, "bog", "fen"]),
        model=st.sampled_from(["first", "second"]),
    )
    def process_with_options(self, zone, trap, model):
        self.zone, self.trap, self.model = zone, trap, model
        self.process()

    @rule(name_format=st.sampled_from(["7-{}-00.JPG", "{}.jpg", "cam1_{}.jpeg"]))
    def rename_files_and_directory(self, name_format):
        self.name_format = name_format
        self.camera = self.camera.rename(self.camera.with_name(f"moved{next(self.numbers)}"))
        self.write_files()

    @rule()
    def copy_directory(self):
        shutil.copytree(self.camera, self.root / "in" / f"copy{next(self.numbers)}")

    @rule(removed=st.sets(st.integers(0, FRAME_COUNT - 1), max_size=5) | st.just(set(range(2, 9))))
    def remove_frames_and_process(self, removed):
        self.removed = removed
        self.write_files()
        self.process(source=self.camera)

    @rule(index=st.integers(0, 2))
    def review_visit(self, index):
        with Store(self.out) as store:
            visit = next((visit for visit in store.visits() if get_moth_index(visit) == index), None)
            if visit and index not in self.reviewed:
                review_record(store, visit, TAXA[index])
                self.reviewed.add(index)

    @rule(write_count=st.integers(0, 8), trap=st.sampled_from([None, "bog", "fen"]))
    def crash_during_process(self, write_count, trap):
        calls, put = count(), Store.put

        def put_or_crash(*arguments, **keywords):
            if next(calls) == write_count:
                raise SimulatedCrashError
            return put(*arguments, **keywords)

        self.trap, self.model = trap, f"model {next(self.numbers)}"
        with patch.object(Store, "put", put_or_crash), suppress(SimulatedCrashError):
            self.process()

    @rule()
    def publish(self):
        with Store(self.out) as store:
            ingest_outbox(self.collector, store)

    @rule()
    def import_card(self):
        import_card(self.collector, self.out)

    @invariant()
    def no_review_is_lost_or_on_another_moth(self):
        with closing(connect(self.out / "trap.db")) as connection:
            query = "SELECT review ->> 'taxon', body ->> '$.box[0]' FROM visits WHERE review NOT NULL"
            reviews = sorted((TAXA.index(taxon), int(3 * x)) for taxon, x in connection.execute(query))
        assert reviews == [(index, index) for index in sorted(self.reviewed)]

    def teardown(self):
        with self.temp_directory, closing(self.collector):
            self.removed = set()
            self.write_files()
            self.process()
            self.process(self.root / "clean", self.camera)
            expected = read_rows(self.root / "clean" / "visits.csv")
            for index in self.reviewed:
                expected[index]["taxon"] = TAXA[index]
            expected = list_starts_and_taxa(expected)
            assert len(expected) == len(MOTHS)
            assert list_starts_and_taxa(read_rows(self.out / "visits.csv")) == expected
            assert len(read_rows(self.out / "nights.csv")) == 1
            self.publish()
            self.import_card()
            query = "SELECT start_s, name FROM visits WHERE name NOT NULL ORDER BY start_s"
            assert self.collector.execute(query).fetchall() == expected
            assert self.collector.execute("SELECT count(status) FROM nights").fetchone() == (1,)


TestArchiveMachine = ArchiveMachine.TestCase
TestArchiveMachine.settings = settings(max_examples=8, stateful_step_count=12, phases=[Phase.generate])
