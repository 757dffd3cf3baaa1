"""What a team would write in place of meterpost: CSV to Zuora, with no ledger and no logs.

Usage: post_usage.py URL FILE [KEYS]. With KEYS, a SQLite file, it leaves out ids that it has sent before.
It prints how many records Zuora accepted.
"""

import csv
import json
import sqlite3
import sys
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from json.encoder import encode_basestring as quoted

from zuora import RECORDS_PER_REQUEST, Zuora

KEYS_PER_TRANSACTION = 20_000

Rows = list[list[str]]


def batches(rows: Iterator[list[str]], size: int) -> Iterator[Rows]:
    while batch := list(islice(rows, size)):
        yield batch


def new_rows(rows: Iterator[list[str]], path: str) -> Iterator[list[str]]:
    keys = sqlite3.connect(path)
    keys.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -64000;"
        "CREATE TABLE IF NOT EXISTS sent (id TEXT PRIMARY KEY) WITHOUT ROWID"
    )
    claim = "INSERT OR IGNORE INTO sent SELECT value FROM json_each(?) RETURNING id"
    for batch in batches(rows, KEYS_PER_TRANSACTION):
        by_id = {row[0]: row for row in batch}
        with keys:
            claimed = keys.execute(claim, [json.dumps(sorted(by_id))]).fetchall()
        yield from [by_id[key] for (key,) in claimed]


def main() -> None:
    url, path, *keys = sys.argv[1:]
    zuora = Zuora(url)
    accepted, parse_time = 0, datetime.fromisoformat
    with open(path, newline="", encoding="utf-8") as file:
        rows: Iterator[list[str]] = csv.reader(file)
        next(rows)
        for batch in batches(new_rows(rows, *keys) if keys else rows, RECORDS_PER_REQUEST):
            # Times and quantities are parsed to check them, and sent as they stand.
            objects = ",".join(
                [
                    f'{{"AccountNumber":{quoted(account)},"SubscriptionNumber":{quoted(subscription)},'
                    f'"UOM":{quoted(unit)},"Quantity":{quantity},"StartDateTime":"{time}",'
                    f'"Description":{quoted(description)},"UniqueKey":{quoted(key)}}}'
                    for key, account, subscription, unit, quantity, time, description in batch
                    if parse_time(time) and float(quantity) >= 0
                ]
            )
            accepted += zuora.create(objects)
    print(accepted)


if __name__ == "__main__":
    main()
