//! The settings that make several records of a row, or one of many: `charges`, `split` and `aggregate`.

use super::{
    check_name,
    connection::Connection,
    mistakes::Mistakes,
    node::{Node, parse_duration},
    settings::Settings,
    stream::tenant_zone,
};
use crate::{Aggregate, Every, Periods, Take};

pub(crate) const CHARGE_SETTINGS: &[&str] = &["map", "custom", "where", "aggregate"];
pub(crate) const SPLIT_SETTINGS: &[&str] = &["from", "to", "every", "cycle_day"];
pub(crate) const AGGREGATE_SETTINGS: &[&str] = &["every", "cycle_day", "take", "of", "wait"];

const CHARGES_MAX: usize = 100;
const WAIT_DAYS_MAX: u64 = 366;

/// An entry of a stream's `charges`.
#[derive(Clone, Debug)]
pub struct ChargeSettings {
    pub name: String,
    /// Its own, which replaces the stream's.
    pub aggregate: Option<Aggregate>,
    pub settings: Settings,
}

/// A stream's `split`.
#[derive(Clone, Debug)]
pub struct Split {
    pub from: Node,
    pub to: Node,
    pub periods: Periods,
}

pub(super) fn charges(
    node: &Node,
    tenant: Option<&Connection>,
    mistakes: &mut Mistakes,
) -> Option<Vec<ChargeSettings>> {
    let entries = node.entries(mistakes)?;
    if !(1..=CHARGES_MAX).contains(&entries.len()) {
        let message = format!("`charges` takes 1 to {CHARGES_MAX} charges");
        return mistakes.check(node, Err(message));
    }
    let charges = entries.iter().filter_map(|entry| {
        check_name(&entry.name, entry, mistakes);
        let settings = Settings::closed(&entry.value, CHARGE_SETTINGS, mistakes)?;
        Some(ChargeSettings {
            name: entry.name.clone(),
            aggregate: settings
                .get("aggregate")
                .and_then(|node| aggregate(node, tenant, mistakes)),
            settings,
        })
    });
    Some(charges.collect())
}

pub(super) fn split(
    node: &Node,
    tenant: Option<&Connection>,
    mistakes: &mut Mistakes,
) -> Option<Split> {
    let settings = Settings::closed(node, SPLIT_SETTINGS, mistakes)?;
    let [from, to] = [("from", "start"), ("to", "end")].map(|(name, end)| {
        let advice = format!("name the source field that holds a session's {end}");
        settings.require(name, &advice, mistakes).cloned()
    });
    let periods = periods("`split`", node, &settings, tenant, mistakes);
    Some(Split {
        from: from?,
        to: to?,
        periods: periods?,
    })
}

pub(super) fn aggregate(
    node: &Node,
    tenant: Option<&Connection>,
    mistakes: &mut Mistakes,
) -> Option<Aggregate> {
    let settings = Settings::closed(node, AGGREGATE_SETTINGS, mistakes)?;
    let periods = periods("`aggregate`", node, &settings, tenant, mistakes);
    let wait = settings.get("wait").and_then(|node| {
        let expected = format!("a duration of up to {WAIT_DAYS_MAX}d, such as 2h");
        node.read(&expected, mistakes, |text| {
            parse_duration(text).filter(|wait| wait.as_secs() <= WAIT_DAYS_MAX * 86_400)
        })
    });
    let takes = Take::ALL.map(|take| (take.name(), take));
    let take = match settings.get("take") {
        Some(node) => node.pick(&takes, mistakes)?,
        None => Take::Sum,
    };
    if take.can_fall() {
        let advice = format!(
            "more usage can lower the value of `take: {}`, so say how long after a period's end it is final, such as 2h",
            take.name()
        );
        settings.require("wait", &advice, mistakes);
    }
    let of = if take == Take::Distinct {
        let advice = "name the field whose different values are counted";
        let of = settings.require("of", advice, mistakes);
        of.and_then(|node| node.text(mistakes)).map(String::from)
    } else {
        settings.refuse("of", "applies only to `take: distinct`", mistakes);
        None
    };
    Some(Aggregate {
        periods: periods?,
        take,
        of,
        wait,
    })
}

fn periods(
    what: &str,
    node: &Node,
    settings: &Settings,
    tenant: Option<&Connection>,
    mistakes: &mut Mistakes,
) -> Option<Periods> {
    let zone = tenant_zone(tenant, what, node, mistakes);
    let every = settings
        .require("every", "write 1h, 1d or 1mo", mistakes)?
        .choice(&["1h", "1d", "1mo"], mistakes)?;
    let every = if every == "1mo" {
        // Usage that spans two billing periods would be billed whole in the first.
        let day = settings.require(
            "cycle_day",
            "give the day of the month on which billing periods start",
            mistakes,
        )?;
        Every::Month {
            cycle_day: day.whole(1..=31, mistakes)?,
        }
    } else {
        settings.refuse("cycle_day", "applies only to `every: 1mo`", mistakes);
        if every == "1h" {
            Every::Hour
        } else {
            Every::Day
        }
    };
    Some(Periods { every, zone: zone? })
}
