"""What a team would write in place of a meter: DuckDB on one thread checks ids and sums by day.

Usage: sum_usage.py URL FILE [charges]. It keeps the ids in keys.duckdb, and no evidence.
It prints how many records Zuora accepted.
"""

import sys

import duckdb
from zuora import RECORDS_PER_REQUEST, Zuora

NEW_ROWS = """
CREATE TEMP TABLE new AS
SELECT DISTINCT ON (id) *
FROM read_csv($path, header = true, auto_detect = false, columns = {
    'id': 'VARCHAR', 'account': 'VARCHAR', 'model': 'VARCHAR', 'input_tokens': 'BIGINT',
    'cached_tokens': 'BIGINT', 'output_tokens': 'BIGINT', 'time': 'TIMESTAMP'
}) ANTI JOIN seen USING (id)
"""
SUMS = """
SELECT account, model AS unit, sum(input_tokens) AS quantity, min(time) AS start
FROM new GROUP BY account, model, time::DATE
"""
CHARGES = """
UNPIVOT (
    SELECT account, min(time) AS start, sum(input_tokens - cached_tokens) AS "Input", sum(cached_tokens) AS "Cached",
        sum((output_tokens + 9) // 10 * 10) AS "Output"
    FROM new GROUP BY account, time::DATE
) ON "Input", "Cached", "Output" INTO NAME unit VALUE quantity
"""
AS_JSON = """
SELECT json_object(
    'AccountNumber', account, 'UOM', unit, 'Quantity', quantity, 'StartDateTime', strftime(start, '%Y-%m-%dT%H:%M:%SZ')
) FROM ({})
"""


def main() -> None:
    url, path, *charges = sys.argv[1:]
    keys = duckdb.connect("keys.duckdb", config={"threads": "1"})
    keys.execute("CREATE TABLE IF NOT EXISTS seen (id VARCHAR)")
    keys.execute(NEW_ROWS, {"path": path})
    keys.execute("INSERT INTO seen SELECT id FROM new")
    sums = keys.execute(AS_JSON.format(CHARGES if charges else SUMS))
    zuora = Zuora(url)
    accepted = 0
    while batch := sums.fetchmany(RECORDS_PER_REQUEST):
        accepted += zuora.create(",".join([record for (record,) in batch]))
    keys.close()
    print(accepted)


if __name__ == "__main__":
    main()
