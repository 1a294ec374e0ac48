"""Read-only SQL for the pages, the exports and the report."""
