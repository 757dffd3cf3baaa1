//! Gives Zuora's customers a subscription, and some rows a unit or a day that it does not bill.

use jiff::civil::{Date, date};
use jiff::{SignedDuration, Timestamp};
use meterpost_simulator::{Account, Charge};

use crate::scenario::Scenario;
use crate::usage::{CUSTOMERS_PER_STREAM, Flaw, Row};

const SUBSCRIBED: Date = date(2026, 2, 10);
const INVOICED_UNTIL: Date = date(2026, 2, 26);
/// 2026-02-26T08:00:00Z, when that day begins at the simulated tenant.
const FIRST_OPEN: Timestamp = Timestamp::constant(1_772_092_800, 0);
const DAY_S: i64 = 86_400;

/// How the configuration meets Zuora's catalog.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Catalog {
    RejectsLate,
    MovesLate,
    /// `catalog: false`, which loses those rows.
    Ignored,
}

impl Scenario {
    pub fn add_catalog(&mut self, catalog: Catalog) {
        self.catalog = Some(catalog);
        for upload in &mut self.uploads {
            let stream = self.streams[upload.stream];
            let is_plain = |row: &&mut Row| {
                row.flaw.is_none() && !self.look_alikes.iter().any(|alike| alike.id == row.id)
            };
            for row in
                (upload.rows.iter_mut().filter(is_plain)).filter(|_| stream.vendor() == "zuora")
            {
                match row.id % 13 {
                    3 => row.unit = "COUNT",
                    5 => row.second -= 25 * DAY_S,
                    // A late difference is an error of its flush, and has no row to expect it of.
                    7 if !stream.accrues() => row.second -= 10 * DAY_S,
                    _ => continue,
                }
                let is_moved = row.id % 13 == 7 && catalog == Catalog::MovesLate;
                row.flaw = (!is_moved).then_some(Flaw::NeverInvoiced);
            }
        }
    }

    pub(crate) fn accounts(&self) -> Vec<Account> {
        let account = |customer| {
            let charges = ["MEGABYTE", "GIGABYTE"].map(|unit| Charge {
                invoiced_until: Some(INVOICED_UNTIL),
                changes: vec![date(2026, 2, 21), date(2026, 3, 2)],
                ..Charge::new("C-1", unit, SUBSCRIBED)
            });
            Account::new(
                &Row {
                    customer,
                    ..Row::numbered(0, 0)
                }
                .account(),
                charges,
            )
        };
        let customers = 0..=self.streams.len() as u32 * CUSTOMERS_PER_STREAM;
        customers
            .filter(|_| self.catalog.is_some())
            .map(account)
            .collect()
    }

    /// Whether a record that starts with this row may have that start in the books.
    pub(crate) fn may_date(&self, row: Timestamp, booked: Timestamp) -> bool {
        match self.catalog {
            Some(Catalog::MovesLate) if row < FIRST_OPEN => {
                (FIRST_OPEN..FIRST_OPEN + SignedDuration::from_hours(24)).contains(&booked)
            }
            _ => booked == row,
        }
    }
}
