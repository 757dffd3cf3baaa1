//! The `meterpost.yaml` of a scenario, as its deploys change it.

use std::fmt::Write;

use crate::catalog::Catalog;
use crate::scenario::{Biller, Keys, Scenario, Stream, Take};

pub const SAP_URL: &str = "https://sap.test";

/// What the deploys so far have changed. Renaming and keys concern the first stream.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Edition {
    pub reconfigured: bool,
    pub rescaled: bool,
    pub renamed: bool,
    pub with_was: bool,
    pub changed_key: bool,
    /// A person has found that the tenant has no `UniqueKey`.
    pub mended_marker: bool,
    /// Every stream retries.
    pub patient: bool,
}

impl Edition {
    pub fn biller(self, stream: usize) -> String {
        let renamed = if self.renamed && stream == 0 {
            "-renamed"
        } else {
            ""
        };
        format!("bill-{stream}{renamed}")
    }

    /// The stream that takes the uploads.
    pub fn entrance(self, scenario: &Scenario, stream: usize) -> String {
        if scenario.streams[stream].enriched {
            format!("enrich-{stream}")
        } else {
            self.biller(stream)
        }
    }

    pub fn yaml(self, scenario: &Scenario) -> String {
        let common = format!(
            "timezone: UTC, concurrency: {}, timeout: {}s, settle: {}s",
            if self.reconfigured {
                scenario.concurrency.div_ceil(2)
            } else {
                scenario.concurrency
            },
            scenario.timeout.as_secs(),
            scenario.settle.as_secs()
        );
        let marker = if scenario.custom_marker || self.mended_marker {
            "Marker__c"
        } else {
            "UniqueKey"
        };
        let checks_catalog = scenario.catalog != Some(Catalog::Ignored);
        let mut yaml = format!(
            "connections:
  zuora: {{ type: zuora, url: 'https://zuora.test', marker: {marker}, catalog: {checks_catalog}, {common} }}
  gotransverse: {{ type: gotransverse, url: 'https://gotransverse.test', {common} }}
  sap: {{ type: sap, url: '{SAP_URL}', {common} }}
streams:
"
        );
        for (index, stream) in scenario.streams.iter().enumerate() {
            let mut add = |name: String, settings: Vec<String>| {
                writeln!(yaml, "  {name}:\n    {}", settings.join("\n    ")).expect("text grows");
            };
            add(self.biller(index), self.billing(scenario, index));
            if stream.enriched {
                let then = format!("then: {}", self.biller(index));
                let query = [
                    "connection: sap",
                    "query: customer",
                    "id: customer",
                    "as: sap",
                    &then,
                ];
                let mut settings = self.shared(stream, false);
                settings.extend(query.map(String::from));
                add(self.entrance(scenario, index), settings);
            }
        }
        yaml
    }

    fn shared(self, stream: &Stream, changed_key: bool) -> Vec<String> {
        let key = match stream.keys {
            _ if changed_key => "[id, account]",
            Keys::Fields => "[id]",
            Keys::Content => "content",
            Keys::Source => "source",
        };
        vec![
            format!("key: {key}"),
            format!(
                "retry: {{ times: {} }}",
                if self.patient {
                    12
                } else {
                    stream.retries + u32::from(self.reconfigured)
                }
            ),
            format!("on_error: {}", if stream.stops { "stop" } else { "ignore" }),
        ]
    }

    fn billing(self, scenario: &Scenario, index: usize) -> Vec<String> {
        let stream = &scenario.streams[index];
        let changed_key = self.changed_key && index == 0;
        let names = match stream.biller {
            Biller::Usage => [
                "AccountNumber",
                "UOM",
                "Quantity",
                "StartDateTime",
                "Description",
            ],
            Biller::ActiveRating => [
                "accountNumber",
                "unitOfMeasure",
                "quantity",
                "startDateTime",
                "description",
            ],
            _ => [
                "service_resource_identifier",
                "usage_uom",
                "usage_amount",
                "start_time",
                "description",
            ],
        };
        // Under `overwrite` another description would make every record a correction, and a peak would be refused.
        let afterthought = match self.reconfigured
            && stream.biller != Biller::Overwriting
            && stream.take.is_none_or(|take| take == Take::Sum)
        {
            true => "; mapped anew",
            false => "",
        };
        let description = match stream.accrues() {
            true => format!("{{ value: 'sum{afterthought}' }}"),
            false => format!("{{ template: 'record {{id}} revision {{revision}}{afterthought}' }}"),
        };
        let forms = [
            match stream.enriched {
                true => "'sap.SAPSBQueryResponse.externalObjectReferences[0].externalId'",
                false => "account",
            },
            "unit",
            match (stream.rounds, self.rescaled && stream.bills_singly()) {
                (true, true) => "{ from: quantity, multiply: 2, round: 1 }",
                (true, false) => "{ from: quantity, round: 1 }",
                (false, true) => "{ from: quantity, multiply: 2 }",
                (false, false) if stream.take == Some(Take::Average) => {
                    "{ from: quantity, round: 2 }"
                }
                (false, false) => "quantity",
            },
            "time",
            &description,
        ];
        let mut map: Vec<_> = (names.iter().zip(forms))
            .map(|(name, form)| format!("{name}: {form}"))
            .collect();
        if stream.take == Some(Take::Distinct) {
            map.remove(2);
        }
        if stream.biller == Biller::ActiveRating {
            map.push("tag: { value: 'ChargeNumber:C-1' }".into());
        }
        let optional = [
            (stream.biller == Biller::ActiveRating, "api: active-rating"),
            (
                stream.biller == Biller::Overwriting,
                "on_existing: overwrite",
            ),
            (stream.biller == Biller::Overwriting, "version: revision"),
            (scenario.catalog == Some(Catalog::MovesLate), "late: move"),
            (
                stream.keys == Keys::Source && !changed_key,
                "max_rejected: 100000",
            ),
            (
                stream.responds,
                "responses: { queue: 'https://sqs.eu-west-1.amazonaws.com/123456789012/responses' }",
            ),
            (self.renamed && self.with_was && index == 0, "was: bill-0"),
        ];
        let mut settings = self.shared(stream, changed_key);
        settings.push(format!("connection: {}", stream.vendor()));
        if let Some(take) = stream.take {
            let mut aggregate = format!("every: 1d, take: {take:?}").to_lowercase();
            if stream.waits || matches!(take, Take::Min | Take::Average | Take::Last) {
                aggregate += ", wait: 90s";
            }
            if take == Take::Distinct {
                aggregate += ", of: seat";
                settings.push("fields: { seat: 'floor(quantity) % 7' }".into());
            }
            settings.push(format!("aggregate: {{ {aggregate} }}"));
        }
        settings.push("where: { plan: [paid] }".into());
        settings.push(format!("map: {{ {} }}", map.join(", ")));
        settings.extend(
            optional
                .iter()
                .filter(|(is_set, _)| *is_set)
                .map(|(_, line)| line.to_string()),
        );
        settings
    }
}
