"""The Flask application."""

import os
from pathlib import Path

from flask import Flask, Response
from werkzeug.exceptions import HTTPException

from mothlab.fleet.database import find_database, open_for_reading, open_for_writing
from mothlab.web import images, pages, review_api
from mothlab.web.access_control import install_access_control
from mothlab.web.crop_analysis import CropAnalyser
from mothlab.web.formatting import TEMPLATE_GLOBALS
from mothlab.web.request_context import Services
from mothlab.web.table_refresh import TableRefresher
from mothtrap.errors import MothtrapError
from mothtrap.inference.species_list import read_species_list

# A write can change 600 reviews, each with a note of 2,000 characters.
MAX_REQUEST_BYTES = 8_000_000


def create_app(
    source: Path, password: str | None = None, *, bundle: Path | None = None, species_list: Path | None = None
) -> Flask:
    """Create the application over the database at `source`.

    `bundle` gives the candidates and embeddings, and `species_list` the names that are suggested first.
    Raises InputError if any of them cannot be opened.
    """
    path = find_database(source).resolve()
    with open_for_writing(path) if _should_migrate(path) else open_for_reading(path):
        pass
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    app.extensions["services"] = Services(
        path,
        CropAnalyser(bundle, species_list),
        read_species_list(species_list) if species_list else None,
        TableRefresher(path),
    )
    app.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    app.jinja_env.globals.update(TEMPLATE_GLOBALS, source=path.parent.name, build_url=pages.build_url)
    install_access_control(app, password)
    for module in (pages, review_api, images):
        module.register_routes(app)
    app.register_error_handler(MothtrapError, lambda error: Response(str(error), 500, mimetype="text/plain"))
    app.register_error_handler(
        HTTPException, lambda error: Response(error.description, error.code, mimetype="text/plain")
    )
    return app


def _should_migrate(path: Path) -> bool:
    """Return whether to migrate an earlier version in place now, instead of in a copy for each request.

    A trap's own directory is left as it is, since the trap may still run the earlier version.
    """
    is_writable = all(os.access(target, os.W_OK) for target in (path, path.parent))
    return is_writable and path.stat().st_size > 0 and not path.with_name("status.json").exists()
