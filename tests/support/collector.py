"""Feed a collector's database directly, and read it back."""

from datetime import UTC, datetime

from mothlab.fleet.ingest import classify_message, store_batch
from mothtrap.records.mqtt_codec import KINDS, build_topic, encode_payload
from mothtrap.records.review import Review
from mothtrap.store.reviews import set_review


def ingest_message(database, content, sequence=0, store_id="s"):
    topic = build_topic(content.trap, KINDS[type(content)])
    store_batch(database, [classify_message(topic, encode_payload(content, store_id, sequence))])


def ingest_outbox(database, store):
    """Deliver the pending messages of `store` as one batch."""
    if messages := store.outbox.get_pending():
        store_batch(database, [classify_message(build_topic(m.trap, m.kind), m.payload) for m in messages])
        store.outbox.mark_sent(messages)


def list_visits(database):
    return database.execute("SELECT id, revision, name FROM visits ORDER BY id").fetchall()


def list_counted(database, kind="visit"):
    return dict(database.execute(f"SELECT id, name FROM {kind}s WHERE name IS NOT NULL"))


def review_visit(database, visit_id, taxon):
    review = Review(taxon=taxon, rank="species", reviewer="R", time=datetime.now(UTC))
    set_review(database, "visit", "meadow", visit_id, review)
