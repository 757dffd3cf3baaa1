//! The decimal places of a tenant's units, to which its queries may round a quantity.

use meterpost_core::Decimal;
use meterpost_engine::vendor::{Trouble, Usage};
use meterpost_http::books::{could_round_to, same_text};

use crate::zoql::Actions;

/// No quantity is sent with more.
const PLACES_MAX: u8 = 9;

/// A unit that it lacks may have any number of places.
#[derive(Default)]
pub struct Units(Vec<(String, u8)>);

impl Units {
    /// Whether the books could show `sent` as they show this record's quantity.
    pub fn could_show(&self, sent: Decimal, usage: &Usage) -> bool {
        let unit = self.0.iter().find(|(name, _)| same_text(name, &usage.unit));
        match unit {
            Some((_, places)) if usage.quantity.parts().1 > *places => sent == usage.quantity,
            Some((_, places)) => could_round_to(sent, usage.quantity, *places),
            None => could_round_to(sent, usage.quantity, 0),
        }
    }

    /// Only the unit's places can tell whether this record's quantity is `sent`.
    pub fn are_needed(sent: Decimal, usage: &Usage) -> bool {
        sent != usage.quantity && Self::default().could_show(sent, usage)
    }
}

impl Actions<'_> {
    /// Empty if the tenant does not tell them.
    pub async fn units(&self) -> Result<Units, Trouble> {
        let query = "select UomName, DecimalPlaces from UnitOfMeasure";
        let units = self.collect(vec![query.into()], |row| {
            let places: u8 = row.text("DecimalPlaces")?.parse().ok()?;
            Some((row.text("UomName")?, places.min(PLACES_MAX)))
        });
        match units.await {
            Err(Trouble::Impossible(_)) => Ok(Units::default()),
            other => other.map(Units),
        }
    }
}
