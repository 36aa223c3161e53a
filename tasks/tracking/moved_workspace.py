"""MLflow stores absolute addresses, so its database must follow when a workspace is moved or copied."""

import sqlite3
from contextlib import closing
from pathlib import Path

_ADDRESS_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "trace_tags": ["value"],
    "model_versions": ["source", "storage_location"],
}


def follow_move(database: Path, artifacts: Path) -> None:
    """Point every record at `artifacts`. MLflow has no call that changes an address, so this is done in SQL."""
    place, now = f"/{artifacts.parent.name}/{artifacts.name}", artifacts.as_uri()
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        stored = {address for (address,) in connection.execute("SELECT artifact_location FROM experiments")}
        for before in (address for address in stored - {now} if address.endswith(place)):
            for table, columns in _ADDRESS_COLUMNS.items():
                for column in columns:
                    connection.execute(
                        f"UPDATE {table} SET {column} = :now || substr({column}, length(:before) + 1) "
                        f"WHERE substr({column}, 1, length(:before)) = :before",
                        {"now": now, "before": before},
                    )
