//! Looking for sent records. ZOQL cannot filter on `UniqueKey`, so it goes by account and time.

use std::{collections::BTreeSet, ops::ControlFlow};

use meterpost_engine::vendor::{Finding, Item, Trouble, Usage};
use meterpost_http::{
    books::{best, same_second, same_text},
    json::read_members,
};
use serde::Deserialize;

use super::{UNIQUE_KEY, UsageApi, list::starting_within};
use crate::{
    units::Units,
    zoql::{Alternative, Rows, equal, literal, queries},
};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Members {
    account_id: Option<String>,
    account_number: Option<String>,
    #[serde(rename = "UOM")]
    unit: String,
}

struct Sought<'a> {
    item: &'a Item<'a>,
    members: Members,
    /// The records with its marker, and the unmarked ones that could be it.
    candidates: Vec<Usage>,
}

impl<'a> Sought<'a> {
    fn all(items: &'a [Item<'a>]) -> Result<Vec<Self>, Trouble> {
        let sought = |(item, members)| Self {
            item,
            members,
            candidates: Vec::new(),
        };
        Ok(items.iter().zip(read_members(items)?).map(sought).collect())
    }

    /// Holds for the record as it was sent, and for few others.
    fn as_sent(&self, custom_marker: Option<&str>) -> Vec<Alternative> {
        let Members {
            account_id,
            account_number,
            ..
        } = &self.members;
        let account = match account_number {
            Some(number) => equal("AccountNumber", number),
            None => equal("AccountId", account_id.as_deref().unwrap_or_default()),
        };
        let detail = match custom_marker {
            Some(field) => equal(field, self.item.marker),
            None => format!("Quantity = {}", self.item.quantity),
        };
        vec![self.at_its_start([account, detail])]
    }

    /// Holds whatever became of its quantity and of the case of its account, which ZOQL heeds.
    fn in_any_form(&self) -> Vec<Alternative> {
        if let Some(number) = &self.members.account_number {
            let pattern = number.replace(
                |char: char| char.is_alphabetic() || "%\\".contains(char),
                "_",
            );
            return vec![self.at_its_start([format!("AccountNumber like {}", literal(&pattern))])];
        }
        let id = self.members.account_id.as_deref().unwrap_or_default();
        [id, &id.to_lowercase()]
            .map(|id| self.at_its_start([equal("AccountId", id)]))
            .into()
    }

    fn at_its_start(&self, conditions: impl IntoIterator<Item = String>) -> Alternative {
        let start = starting_within(self.item.start, self.item.start);
        conditions.into_iter().chain(start).collect()
    }

    /// Whether `usage` could be it, at a tenant with these units.
    fn is_like(&self, usage: &Usage, units: &Units) -> bool {
        let agree = |sent: &Option<String>, stored: &Option<String>| {
            sent.as_ref()
                .zip(stored.as_ref())
                .is_some_and(|(sent, stored)| same_text(sent, stored))
        };
        same_second(self.item.start, usage.start)
            && units.could_show(self.item.quantity, usage)
            && same_text(&usage.unit, &self.members.unit)
            && (agree(&self.members.account_number, &usage.account)
                || agree(&self.members.account_id, &usage.account_id))
    }

    /// Whatever the tenant's units are.
    fn may_be_like(&self, usage: &Usage) -> bool {
        self.is_like(usage, &Units::default())
    }

    fn is_candidate(&self, usage: &Usage) -> bool {
        match &usage.marker {
            Some(marker) => same_text(marker, self.item.marker),
            None => self.may_be_like(usage),
        }
    }

    fn look_at(&mut self, page: &[Usage]) {
        for usage in page {
            // One of each kind is enough, and a crowded second may hold any number.
            let is_new = || {
                !self.candidates.iter().any(|known| {
                    known.marker == usage.marker
                        && known.quantity == usage.quantity
                        && self.may_be_like(known) == self.may_be_like(usage)
                })
            };
            if self.is_candidate(usage) && is_new() {
                self.candidates.push(usage.clone());
            }
        }
    }

    fn is_found(&self) -> bool {
        (self.candidates.iter()).any(|usage| usage.marker.is_some() && self.may_be_like(usage))
    }

    fn may_be_rounded(&self) -> bool {
        (self.candidates.iter())
            .any(|usage| Units::are_needed(self.item.quantity, usage) && self.may_be_like(usage))
    }

    fn finding(&self, units: &Units) -> Finding {
        let (marked, unmarked): (Vec<_>, Vec<_>) = (self.candidates.iter())
            .map(|usage| (usage, self.is_like(usage, units)))
            .partition(|(usage, _)| usage.marker.is_some());
        let look_alike = unmarked.iter().find(|(_, is_like)| *is_like);
        match (best(marked.into_iter()), look_alike) {
            (Some(found @ Finding::Found { same: true, .. }), _) => found,
            (_, Some((usage, _))) => Finding::Unclear(format!(
                "Zuora holds the usage record {}, which has no marker and the same account, unit, quantity and time",
                usage.id.as_deref().unwrap_or_default()
            )),
            (other, None) => other.unwrap_or(Finding::Absent),
        }
    }
}

impl UsageApi<'_> {
    pub async fn find(&self, items: &[Item<'_>]) -> Result<Vec<Finding>, Trouble> {
        match self.search(items, true).await {
            // On a tenant without the marker's field every record is unmarked, which still shows
            // what is absent.
            Err(Trouble::Impossible(why)) => match self.check_marker_field().await {
                Ok(()) => Err(Trouble::Impossible(why)),
                Err(Trouble::Blocked(why)) => {
                    (self.search(items, false).await).map_err(|trouble| match trouble {
                        Trouble::Impossible(_) => Trouble::Blocked(why),
                        other => other,
                    })
                }
                Err(trouble) => Err(trouble),
            },
            other => other,
        }
    }

    pub async fn copies(&self, items: &[Item<'_>]) -> Result<Vec<Vec<Usage>>, Trouble> {
        let mut sought = Sought::all(items)?;
        let alternatives: BTreeSet<_> = sought.iter().flat_map(Sought::in_any_form).collect();
        let keep_candidates = |rows: &Rows| {
            for usage in self.usage_in(rows)? {
                for one in sought.iter_mut().filter(|one| one.is_candidate(&usage)) {
                    one.candidates.push(usage.clone());
                }
            }
            Ok(ControlFlow::Continue(()))
        };
        let queries = queries(&self.select(true), alternatives);
        self.actions.read_pages(queries, keep_candidates).await?;
        let units = self.units_for(&sought).await?;
        let copies = |one: &Sought<'_>| {
            let is_copy = |usage: &&Usage| usage.marker.is_some() || one.is_like(usage, &units);
            one.candidates.iter().filter(is_copy).cloned().collect()
        };
        Ok(sought.iter().map(copies).collect())
    }

    /// The narrow search finds most records. Only the wide one shows that a record is absent.
    async fn search(&self, items: &[Item<'_>], with_marker: bool) -> Result<Vec<Finding>, Trouble> {
        let mut sought = Sought::all(items)?;
        let custom_marker =
            Some(self.marker_field).filter(|field| with_marker && *field != UNIQUE_KEY);
        for is_wide in [false, true] {
            let alternatives: BTreeSet<_> = (sought.iter().filter(|one| !one.is_found()))
                .flat_map(|one| match is_wide {
                    true => one.in_any_form(),
                    false => one.as_sent(custom_marker),
                })
                .collect();
            let queries = queries(&self.select(with_marker), alternatives);
            (self.actions)
                .read_pages(queries, |rows| {
                    let page = self.usage_in(rows)?;
                    sought.iter_mut().for_each(|one| one.look_at(&page));
                    Ok(match sought.iter().all(Sought::is_found) {
                        true => ControlFlow::Break(()),
                        false => ControlFlow::Continue(()),
                    })
                })
                .await?;
        }
        let units = self.units_for(&sought).await?;
        Ok(sought.iter().map(|one| one.finding(&units)).collect())
    }

    async fn units_for(&self, sought: &[Sought<'_>]) -> Result<Units, Trouble> {
        match sought.iter().any(Sought::may_be_rounded) {
            true => self.actions.units().await,
            false => Ok(Units::default()),
        }
    }
}
