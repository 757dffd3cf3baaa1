//! Looking for sent records. ZOQL cannot filter on `UniqueKey`, so it goes by account and time.

use std::collections::BTreeMap;

use meterpost_engine::vendor::{Finding, Item, Trouble, Usage};
use meterpost_http::{
    books::{best, same_second, same_text},
    json::read_members,
};
use serde::Deserialize;

use super::{
    UsageApi,
    zoql::{Selected, literal, starting_within},
};

/// Only one account's usage within one second can have so many, as other searches are narrowed.
const PAGES_MAX: usize = 1000;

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
    /// The ZOQL condition for its account.
    account: String,
    /// The best so far.
    finding: Finding,
}

impl<'a> Sought<'a> {
    fn new(item: &'a Item<'a>, members: Members) -> Self {
        let account = match (&members.account_id, &members.account_number) {
            (_, Some(number)) => format!("AccountNumber = {}", literal(number)),
            (id, None) => format!("AccountId = {}", literal(id.as_deref().unwrap_or_default())),
        };
        Self {
            item,
            members,
            account,
            finding: Finding::Absent,
        }
    }

    fn is_like(&self, usage: &Usage) -> bool {
        let agree = |sent: &Option<String>, stored: &Option<String>| {
            sent.as_ref()
                .zip(stored.as_ref())
                .is_some_and(|(sent, stored)| same_text(sent, stored))
        };
        same_second(self.item.start, usage.start)
            && usage.quantity == self.item.quantity
            && same_text(&usage.unit, &self.members.unit)
            && (agree(&self.members.account_number, &usage.account)
                || agree(&self.members.account_id, &usage.account_id))
    }

    fn look_at(&mut self, page: &[Usage]) {
        let marked = page.iter().filter(|usage| {
            usage
                .marker
                .as_ref()
                .is_some_and(|marker| same_text(marker, self.item.marker))
        });
        let found = best(marked.map(|usage| (usage, self.is_like(usage)))).or_else(|| {
            let id = page.iter().find(|usage| usage.marker.is_none() && self.is_like(usage))?.id.as_deref().unwrap_or_default();
            Some(Finding::Unclear(format!("Zuora holds the usage record {id}, which has no marker and the same account, unit, quantity and time")))
        });
        let rank = |finding: &Finding| match finding {
            Finding::Absent => 0,
            Finding::Found { same: false, .. } => 1,
            Finding::Unclear(_) => 2,
            Finding::Found { same: true, .. } => 3,
        };
        if let Some(found) = found.filter(|found| rank(found) > rank(&self.finding)) {
            self.finding = found;
        }
    }
}

fn split<K: Ord>(group: &[usize], key: impl Fn(usize) -> K) -> Vec<Vec<usize>> {
    let mut parts = BTreeMap::<K, Vec<usize>>::new();
    for &index in group {
        parts.entry(key(index)).or_default().push(index);
    }
    parts.into_values().collect()
}

impl UsageApi<'_> {
    pub async fn find(&self, items: &[Item<'_>]) -> Result<Vec<Finding>, Trouble> {
        match self.search(items, true).await {
            // On a tenant without the marker's field every record is unmarked, which still shows
            // what is absent.
            Err(Trouble::Impossible(_))
                if matches!(self.check_marker_field().await, Err(Trouble::Blocked(_))) =>
            {
                self.search(items, false).await
            }
            other => other,
        }
    }

    /// Starts with one query for all items, and narrows it only where it has too many pages.
    /// It uses no `or`, whose precedence ZOQL's documents leave open.
    async fn search(&self, items: &[Item<'_>], with_marker: bool) -> Result<Vec<Finding>, Trouble> {
        let mut sought: Vec<_> = items
            .iter()
            .zip(read_members(items)?)
            .map(|(item, members)| Sought::new(item, members))
            .collect();
        let mut groups = split(&Vec::from_iter(0..items.len()), |_| ());
        while let Some(group) = groups.pop() {
            let starts = || group.iter().map(|&index| items[index].start);
            let mut conditions = starting_within(
                starts().min().unwrap_or_default(),
                starts().max().unwrap_or_default(),
            );
            let by_account = split(&group, |index| &sought[index].account);
            if by_account.len() == 1 {
                conditions = format!("{} and {conditions}", sought[group[0]].account);
            }
            let Selected { mut page, size } = self.select(&conditions, with_marker).await?;
            if page.next.is_some() {
                let narrower = if by_account.len() > 1 {
                    by_account
                } else {
                    split(&group, |index| items[index].start.as_second())
                };
                // A size that counts only this page says nothing of the rest.
                let pages = if size > page.usage.len() {
                    size.div_ceil(page.usage.len())
                } else {
                    usize::MAX
                };
                if narrower.len() > 1 && narrower.len() < pages {
                    groups.extend(narrower);
                    continue;
                }
            }
            for number in 1.. {
                for &index in &group {
                    sought[index].look_at(&page.usage);
                }
                let all_found = group.iter().all(|&index| {
                    matches!(sought[index].finding, Finding::Found { same: true, .. })
                });
                match page.next.filter(|_| !all_found) {
                    Some(_) if number == PAGES_MAX => {
                        return Err(Trouble::Impossible(format!(
                            "the search has over {PAGES_MAX} pages"
                        )));
                    }
                    Some(locator) => page = self.select_more(&locator).await?,
                    None => break,
                }
            }
        }
        Ok(sought.into_iter().map(|sought| sought.finding).collect())
    }
}
