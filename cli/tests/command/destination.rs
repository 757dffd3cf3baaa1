//! The three ways to bill, each with a mapping of the same usage file.

use std::ops::RangeInclusive;

use meterpost_simulator::Vendor;

use crate::bench::Bench;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Usage,
    ActiveRating,
    Gotransverse,
}

/// Makes a module of three tests from each `fn(Destination)`.
macro_rules! for_each_destination {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::destination::Destination;

            #[test]
            fn usage() {
                super::$test(Destination::Usage);
            }

            #[test]
            fn active_rating() {
                super::$test(Destination::ActiveRating);
            }

            #[test]
            fn gotransverse() {
                super::$test(Destination::Gotransverse);
            }
        }
    )*};
}
pub(crate) use for_each_destination;

impl Destination {
    pub fn vendor(self) -> Vendor {
        match self {
            Self::Usage | Self::ActiveRating => Vendor::Zuora,
            Self::Gotransverse => Vendor::Gotransverse,
        }
    }

    /// A stream that reads [`HEADER`]. `settings` are lines of YAML; `key` and `retry` have defaults.
    pub fn stream(self, name: &str, settings: &[&str]) -> String {
        let own: &[&str] = match self {
            Self::Usage => &[
                "connection: zuora",
                "map: { AccountNumber: account, UOM: unit, Quantity: quantity, StartDateTime: time }",
            ],
            Self::ActiveRating => &[
                "connection: zuora",
                "api: active-rating",
                "map: { accountNumber: account, tag: { template: 'AccountNumber:{account}' }, unitOfMeasure: unit, quantity: quantity, startDateTime: time }",
            ],
            Self::Gotransverse => &[
                "connection: gotransverse",
                "map: { service_resource_identifier: account, usage_uom: unit, usage_amount: quantity, start_time: time, description: { value: Data } }",
            ],
        };
        let defaults = ["key: [id]", "retry: { times: 3, first_wait: 5ms }"];
        let setting = |line: &&str| line.split(':').next().map(String::from);
        let is_unset = |line: &&&str| !settings.iter().any(|set| setting(set) == setting(line));
        let lines = own.iter().chain(&defaults).filter(is_unset).chain(settings);
        let lines: String = lines.map(|line| format!("    {line}\n")).collect();
        format!("  {name}:\n{lines}")
    }

    /// Its field for the quantity, which a stream that counts distinct values does not map.
    fn quantity_form(self) -> &'static str {
        match self {
            Self::Usage => "Quantity: quantity,",
            Self::ActiveRating => "quantity: quantity,",
            Self::Gotransverse => "usage_amount: quantity,",
        }
    }

    /// A daily aggregate. `take` may go on with other settings.
    pub fn daily(self, take: &str) -> String {
        let stream = self.stream(
            "usage",
            &[&format!("aggregate: {{ every: 1d, take: {take} }}")],
        );
        match take.starts_with("distinct") {
            true => stream.replace(self.quantity_form(), ""),
            false => stream,
        }
    }

    /// A bench with the one stream `usage`.
    pub fn bench(self, settings: &[&str]) -> Bench {
        let bench = Bench::new();
        bench.streams(&self.stream("usage", settings));
        bench
    }
}

pub const HEADER: &str = "id,account,unit,quantity,time\n";

/// Row `n` has the id `e<n>` and the quantity `n`, so the books show which rows were billed.
pub fn row(number: u32) -> String {
    let account = number % 3;
    format!("e{number},A-{account},MEGABYTE,{number},2026-03-04T10:00:00Z\n")
}

pub fn usage(numbers: impl IntoIterator<Item = u32>) -> String {
    HEADER.to_owned() + &numbers.into_iter().map(row).collect::<String>()
}

/// What [`Bench::billed`] gives once each of these rows is billed once.
pub fn once_each(numbers: RangeInclusive<u32>) -> Vec<String> {
    numbers.map(|number| number.to_string()).collect()
}
