# yaml-language-server: $schema=../../meterpost.schema.json
# Usage that has only SAP's customer number. SAP supplies the account, and Zuora bills it.
connections:
  sap:
    type: sap
    url: http://127.0.0.1:8799/api # `meterpost simulator`; for a tenant, `tenant` and `region`
  zuora:
    type: zuora
    url: http://127.0.0.1:8799 # for a tenant, `environment: us2-api-sandbox`
    timezone: Europe/Berlin
streams:
  find-account:
    connection: sap
    key: [reading]
    query: customer
    id: customer_no
    as: customer
    then: charging
  charging:
    connection: zuora
    key: [reading]
    input: { timezone: Europe/Berlin, date_format: DD.MM.YYYY, decimal: "," }
    map:
      AccountNumber: customer.SAPSBQueryResponse.externalObjectReferences[0].externalId
      UOM: { value: kWh }
      Quantity: energy
      StartDateTime: day
tests:
  german-numbers-and-dates:
    stream: charging
    given:
      - reading: r-01
        energy: "1.204,8"
        day: 02.03.2026
        customer: { SAPSBQueryResponse: { externalObjectReferences: [{ externalId: A-1 }] } }
    expect:
      - { AccountNumber: A-1, Quantity: 1204.8, StartDateTime: 2026-03-01T23:00:00Z }
