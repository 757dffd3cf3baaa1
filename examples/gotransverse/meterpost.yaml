# yaml-language-server: $schema=../../meterpost.schema.json
# Data sessions to Gotransverse. A higher revision of a session replaces the stored event.
connections:
  gotransverse:
    type: gotransverse
    url: http://127.0.0.1:8799 # `meterpost simulator`; for a tenant, `environment` and `host`
    timezone: UTC
streams:
  data-sessions:
    connection: gotransverse
    key: [session]
    on_existing: overwrite
    version: revision
    map:
      service_resource_identifier: sim
      description: { template: "Data in {country}" }
      usage_uom: { value: MEGABYTE }
      usage_amount: { from: bytes, divide: 1000000 }
      start_time: opened
      end_time: closed
      text01: country
      boolean01: roaming
tests:
  bytes-become-megabytes:
    stream: data-sessions
    given: corrections.csv
    expect:
      - { service_resource_identifier: sim-0002, usage_amount: 703.5, boolean01: true }
