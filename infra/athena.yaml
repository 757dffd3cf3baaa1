AWSTemplateFormatVersion: "2010-09-09"
Description: Athena tables over meterpost's logs and accrued records, with saved queries.

Parameters:
  Stack: {Type: String}
  Bucket: {Type: String}

Resources:
  Database:
    Type: AWS::Glue::Database
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseInput:
        # Athena takes only lower case and `_`, and a bucket's name is in lower case.
        Name: !Join ["_", !Split ["-", !Join ["-", !Split [".", !Ref Bucket]]]]

  # Partitions are worked out from a query's conditions, so none is ever added by hand.
  Logs:
    Type: AWS::Glue::Table
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseName: !Ref Database
      TableInput:
        Name: logs
        TableType: EXTERNAL_TABLE
        PartitionKeys:
          - {Name: stream, Type: string}
          - {Name: folder, Type: string}
          - {Name: day, Type: string, Comment: The day in UTC on which the run began}
        Parameters:
          classification: json
          projection.enabled: "true"
          projection.stream.type: injected
          projection.folder.type: enum
          projection.folder.values: Success,Error,Skipped
          projection.day.type: date
          projection.day.format: yyyy-MM-dd
          projection.day.range: 2026-01-01,NOW
          storage.location.template: !Sub s3://${Bucket}/logs/${!stream}/${!folder}/${!day}/
        StorageDescriptor:
          Location: !Sub s3://${Bucket}/logs/
          InputFormat: org.apache.hadoop.mapred.TextInputFormat
          OutputFormat: org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat
          SerdeInfo:
            SerializationLibrary: org.openx.data.jsonserde.JsonSerDe
            # A source record may have both `Id` and `id`.
            Parameters: {case.insensitive: "false"}
          Columns:
            - {Name: version, Type: int}
            - {Name: time, Type: string}
            - {Name: run, Type: string}
            - {Name: source, Type: string}
            - {Name: kind, Type: string}
            - {Name: continued, Type: boolean}
            - {Name: request, Type: string}
            - {Name: status, Type: int}
            - {Name: reply, Type: string}
            - {Name: latency_ms, Type: bigint}
            - {Name: idempotency_key, Type: string}
            - {Name: shared, Type: string}
            - Name: records
              Type: array<struct<line:bigint,member:string,key:string,charge:string,piece:string,item:int,marker:string,vendor_id:string,quantity:string,outcome:string,reason:string,record:string>>
            - Name: pending
              Type: array<struct<item:int,marker:string,reason:string>>

  Accrued:
    Type: AWS::Glue::Table
    Properties:
      CatalogId: !Ref AWS::AccountId
      DatabaseName: !Ref Database
      TableInput:
        Name: accrued
        TableType: EXTERNAL_TABLE
        PartitionKeys:
          - {Name: stream, Type: string}
          - {Name: day, Type: string, Comment: The day in UTC on which the run began}
        Parameters:
          classification: parquet
          projection.enabled: "true"
          projection.stream.type: injected
          projection.day.type: date
          projection.day.format: yyyy-MM-dd
          projection.day.range: 2026-01-01,NOW
          storage.location.template: !Sub s3://${Bucket}/accrued/${!stream}/${!day}/
        StorageDescriptor:
          Location: !Sub s3://${Bucket}/accrued/
          InputFormat: org.apache.hadoop.hive.ql.io.parquet.MapredParquetInputFormat
          OutputFormat: org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat
          SerdeInfo:
            SerializationLibrary: org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe
          Columns:
            - {Name: ordinal, Type: bigint}
            - {Name: line, Type: bigint}
            - {Name: member, Type: string}
            - {Name: key, Type: string}
            - {Name: charge, Type: string}
            - {Name: fields, Type: string, Comment: The mapped fields that name its aggregate}
            - {Name: start_time, Type: timestamp}
            - {Name: end_time, Type: timestamp}
            - {Name: quantity, Type: string, Comment: Before multiply and divide}
            - {Name: counted, Type: string}

  WorkGroup:
    Type: AWS::Athena::WorkGroup
    Properties:
      Name: !Ref Stack
      RecursiveDeleteOption: true
      WorkGroupConfiguration:
        EnforceWorkGroupConfiguration: true
        ResultConfiguration:
          OutputLocation: !Sub s3://${Bucket}/athena/

  OutcomesQuery:
    Type: AWS::Athena::NamedQuery
    Properties:
      Name: Outcomes per day
      Description: "Parameters, in single quotes: the stream ('api-calls') and the first day ('2026-05-01')"
      Database: !Ref Database
      WorkGroup: !Ref WorkGroup
      QueryString: |
        SELECT day, coalesce(entry.outcome, 'delivered') AS outcome, count(*) AS record_count
        FROM logs CROSS JOIN UNNEST(records) AS entries (entry)
        WHERE stream = ? AND day >= ?
        GROUP BY 1, 2
        ORDER BY 1, 2

  CausesQuery:
    Type: AWS::Athena::NamedQuery
    Properties:
      Name: Causes of errors
      Description: "Parameters, in single quotes: the stream ('api-calls') and the first day ('2026-05-01')"
      Database: !Ref Database
      WorkGroup: !Ref WorkGroup
      QueryString: |
        -- Reasons quote the record's values, which would make each one a cause of its own.
        SELECT entry.outcome, regexp_replace(entry.reason, '`[^`]*`|[0-9]+', '_') AS cause,
          count(*) AS record_count, max(entry.reason) AS example, max(run) AS last_run
        FROM logs CROSS JOIN UNNEST(records) AS entries (entry)
        WHERE stream = ? AND day >= ? AND folder = 'Error'
        GROUP BY 1, 2
        ORDER BY 3 DESC
        LIMIT 100

  RecordQuery:
    Type: AWS::Athena::NamedQuery
    Properties:
      Name: Find a record
      Description: "Parameters, in single quotes: the stream ('api-calls'), the first day ('2026-05-01'), and a key, marker or vendor id ('e1')"
      Database: !Ref Database
      WorkGroup: !Ref WorkGroup
      QueryString: |
        SELECT "time", run, source, entry.line, entry.key, coalesce(entry.outcome, 'delivered') AS outcome,
          entry.reason, entry.vendor_id, status
        FROM logs CROSS JOIN UNNEST(records) AS entries (entry)
        WHERE stream = ? AND day >= ? AND ? IN (entry.key, entry.marker, entry.vendor_id)
        ORDER BY 1

  AccruedQuery:
    Type: AWS::Athena::NamedQuery
    Properties:
      Name: Accrued records of an account
      Description: "Parameters, in single quotes: the stream ('tokens'), the first day ('2026-05-01') and the account ('A-1')"
      Database: !Ref Database
      WorkGroup: !Ref WorkGroup
      QueryString: |
        SELECT start_time, charge, key, quantity, counted, fields, line, "$path" AS evidence
        FROM accrued
        WHERE stream = ? AND day >= ? AND strpos(fields, ':"' || ? || '"') > 0
        ORDER BY 1

  RequestsQuery:
    Type: AWS::Athena::NamedQuery
    Properties:
      Name: Requests per hour
      Description: "Parameters, in single quotes: the stream ('api-calls') and the first day ('2026-05-01')"
      Database: !Ref Database
      WorkGroup: !Ref WorkGroup
      QueryString: |
        WITH requests AS (
          -- A request with mixed results has a line in both folders, and a shared one in each of its runs.
          SELECT DISTINCT coalesce(shared, run || request) AS sent, "time", status, latency_ms
          FROM logs
          WHERE stream = ? AND day >= ? AND kind = 'request' AND folder <> 'Skipped'
        )
        SELECT substr("time", 1, 13) AS hour_utc, status, count(*) AS request_count,
          approx_percentile(latency_ms, 0.5) AS median_ms, approx_percentile(latency_ms, 0.99) AS p99_ms
        FROM requests
        GROUP BY 1, 2
        ORDER BY 1, 2
