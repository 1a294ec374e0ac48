import json
import subprocess
from urllib.request import Request, urlopen

import pytest

from mothlab.bench.harness import MOTHLAB
from mothlab.fleet.reviews import list_reviewed_crops
from mothlab.web.app import create_app
from mothtrap.batch.csv_export import write_tables
from tests.support.records import make_crop, make_visit

REJECTION = {"trap": "meadow", "id": "v1", "replaces": "", "review": {"taxon": None}}
BODY = {"reviewer": "R", "changes": [REJECTION]}


@pytest.fixture(autouse=True)
def visit(store):
    store.put(make_visit(), make_crop())


@pytest.mark.parametrize(
    ("request_parts", "status"),
    [
        ({"json": BODY, "headers": {"Origin": "http://localhost:9"}}, 403),
        ({"json": BODY, "headers": {"Sec-Fetch-Site": "same-site"}}, 403),
        ({"json": BODY, "headers": {"Host": "other.test", "Origin": "http://other.test"}}, 403),
        ({"data": "{}", "content_type": "text/plain"}, 403),
        ({"json": {"changes": 3}}, 400),
        ({"json": BODY | {"changes": [REJECTION, REJECTION | {"id": "missing"}]}}, 404),
        ({"json": BODY | {"changes": [REJECTION | {"review": {"taxon": "Noctua pronubba"}}]}}, 400),
        ({"json": BODY | {"changes": [REJECTION | {"review": {"taxon": None, "merged_into": "v1"}}]}}, 400),
        ({"json": BODY, "headers": {"Origin": "http://localhost"}}, 200),
    ],
)
def test_only_valid_same_origin_posts_are_stored(store, client, request_parts, status):
    assert client.post("/review", **request_parts).status_code == status
    assert len(list_reviewed_crops(store.directory)) == (status == 200)


def test_repeated_write_is_not_a_conflict(client):
    assert [client.post("/review", json=BODY).json["conflicts"] for _ in range(2)] == [[], []]
    assert client.post("/review", json=BODY | {"reviewer": "Other"}).json["conflicts"] == [0]


def test_password_is_required_beyond_loopback(store, mothlab):
    assert "set a password" in mothlab("serve", store.directory, "--host", "0.0.0.0", fails=True)
    client = create_app(store.directory, "pâssword").test_client()
    for url in ("/", "/crop?trap=meadow&id=v1", "/review/queue"):
        statuses = [client.get(url, auth=auth).status_code for auth in (None, ("me", "wrong"), ("me", "pâssword"))]
        assert statuses == [401, 401, 200]


def test_image_routes_stay_inside_their_directories(client):
    assert client.get("/crop?trap=meadow&id=v1").mimetype == "image/jpeg"
    for url in (
        "/crop?trap=meadow/../meadow&id=v1",
        "/view?trap=meadow&name=../../trap.db",
        "/frame?trap=meadow&id=v1",
    ):
        assert client.get(url).status_code == 404


def test_serve_command_listens_on_loopback_and_updates_the_csv_files_before_exiting(store):
    store.read(lambda connection: write_tables(connection, store.directory))
    command = [MOTHLAB, "serve", store.directory, "--port", "0"]
    change = REJECTION | {"review": {"taxon": "Noctua comes", "count": 3}}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[1]
            assert url.startswith("http://127.0.0.1:")
            body = json.dumps(BODY | {"changes": [change]}).encode()
            urlopen(Request(f"{url}review", body, {"Content-Type": "application/json"})).close()
        finally:
            server.terminate()
    assert (store.directory / "counts.csv").read_text().splitlines()[1:] == [
        "2025-07-01,Noctua comes,species,3,meadow,3"
    ]
