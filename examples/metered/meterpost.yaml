# yaml-language-server: $schema=../../meterpost.schema.json
# Requests to a language model: three charges from each row, and a record a day for each.
connections:
  zuora:
    type: zuora
    url: http://127.0.0.1:8799 # `meterpost simulator`; for a tenant, `environment: us2-api-sandbox`
    timezone: Europe/Berlin
streams:
  llm:
    connection: zuora
    key: [request_id]
    fields:
      uncached: input_tokens - cached_tokens
    map: { AccountNumber: account, StartDateTime: time }
    aggregate: { every: 1d, wait: 2h }
    charges:
      input:
        map: { UOM: { value: InputMTok }, Quantity: { from: uncached, divide: 1000000, round: 3 } }
      output:
        where: { output_tokens: { above: 0 } }
        map: { UOM: { value: OutputMTok }, Quantity: { from: output_tokens, divide: 1000000, round: 3 } }
      seats:
        map: { UOM: { value: Seat } }
        aggregate: { every: 1mo, cycle_day: 1, take: distinct, of: user, wait: 2h }
tests:
  cached-tokens-are-not-input:
    stream: llm
    given:
      - { request_id: r1, account: A1, user: u, input_tokens: 3000, cached_tokens: 1000, output_tokens: 0, time: 2026-03-04T10:00:00Z }
    expect:
      - { UOM: InputMTok, Quantity: 0.002 }
      - { UOM: Seat, Quantity: 1 }
  a-day-is-rounded-once:
    stream: llm
    given:
      - { request_id: r1, account: A1, user: u, input_tokens: 400, cached_tokens: 0, output_tokens: 4300, time: 2026-03-04T10:00:00Z }
      - { request_id: r2, account: A1, user: v, input_tokens: 400, cached_tokens: 0, output_tokens: 300, time: 2026-03-04T11:00:00Z }
    expect:
      - { UOM: InputMTok, Quantity: 0.001 }
      - { UOM: OutputMTok, Quantity: 0.005 }
      - { UOM: Seat, Quantity: 2 }
