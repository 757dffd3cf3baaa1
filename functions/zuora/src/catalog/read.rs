//! From accounts to their usage charges, by way of subscriptions and rate plans, as ZOQL has no joins.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use meterpost_engine::vendor::{AccountName, Trouble};

use super::{
    account::{Account, Segment},
    calendar::Calendar,
};
use crate::{
    client::Client,
    record::Record,
    zoql::{Actions, NO_ID, equal, queries},
};

const ACCOUNTS: &str = "select Id, AccountNumber, ParentId, BillCycleDay, CreatedDate from Account";
const SUBSCRIPTIONS: &str = "select Id, Name, OriginalId, AccountId from Subscription";
const LATEST: &str = "IsLatestVersion = true";
const PLANS: &str = "select Id, SubscriptionId from RatePlan";
const CHARGES: &str = "select Id, OriginalId, RatePlanId, ChargeNumber, ChargeType, UOM, \
    EffectiveStartDate, EffectiveEndDate, ChargedThroughDate, BillingPeriod, BillCycleDay, \
    UsageRecordRatingOption from RatePlanCharge";

pub struct Reader<'a>(Actions<'a>);

struct AccountRow {
    id: String,
    number: String,
    has_parent: bool,
    cycle_day: Option<i8>,
    created: Option<String>,
}

struct SubscriptionRow {
    account: String,
    number: String,
    first_id: String,
}

struct ChargeRow {
    plan: String,
    number: String,
    first_id: String,
    unit: String,
    from: Option<Date>,
    until: Option<Date>,
    invoiced_until: Option<Date>,
    is_weekly: bool,
    cycle_day: Option<i8>,
    is_rated_on_demand: bool,
}

fn cycle_day(row: &Record<'_>) -> Option<i8> {
    row.text("BillCycleDay")?
        .parse()
        .ok()
        .filter(|day| *day > 0)
}

impl ChargeRow {
    /// The inner `None` is a charge that bills no usage.
    fn read(row: &Record<'_>) -> Option<Option<Self>> {
        if row.text("ChargeType")? != "Usage" {
            return Some(None);
        }
        // A date that is there must be readable.
        let date = |field| row.text(field).map(|text| text.parse()).transpose().ok();
        Some(Some(Self {
            plan: row.text("RatePlanId")?,
            number: row.text("ChargeNumber")?,
            first_id: row.text("OriginalId").or(row.text("Id"))?,
            unit: row.text("UOM")?,
            from: date("EffectiveStartDate")?,
            until: date("EffectiveEndDate")?,
            invoiced_until: date("ChargedThroughDate")?,
            is_weekly: (row.text("BillingPeriod")).is_some_and(|period| period.contains("Week")),
            cycle_day: cycle_day(row),
            is_rated_on_demand: row.text("UsageRecordRatingOption").as_deref() == Some("OnDemand"),
        }))
    }

    /// The latest day up to `today` on which one of its periods may have ended.
    fn last_period_end(&self, account: &AccountRow, today: Date) -> Date {
        let cycle_days = [
            self.cycle_day,
            account.cycle_day,
            self.invoiced_until.map(Date::day),
        ];
        let ends_on = |day: &Date| {
            let is_cycle_day = |cycle_day: i8| cycle_day.min(day.days_in_month()) == day.day();
            self.is_weekly
                || self.until == Some(*day)
                || cycle_days.into_iter().flatten().any(is_cycle_day)
        };
        let days_back = std::iter::successors(Some(today), |day| day.yesterday().ok());
        days_back.take(31).find(ends_on).unwrap_or(today)
    }
}

impl<'a> Reader<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self(Actions::of_catalog(&client.session, &client.base))
    }

    pub async fn probe(&self) -> Result<(), Trouble> {
        let none = equal("Id", NO_ID);
        let queries = vec![
            format!("{ACCOUNTS} where {none}"),
            format!("{SUBSCRIPTIONS} where {none} and {LATEST}"),
            format!("{PLANS} where {none}"),
            format!("{CHARGES} where {none}"),
        ];
        self.0.collect(queries, |_| Some(())).await.map(drop)
    }

    /// One for each name. They are used until `used_until` at most.
    pub async fn accounts(
        &self,
        names: &[AccountName],
        zone: Option<&TimeZone>,
        used_until: Timestamp,
    ) -> Result<Vec<Account>, Trouble> {
        let mut rows = self.account_rows(names).await?;
        // A parent's subscription can bill its children's usage.
        rows.retain(|row| !row.has_parent);
        let subscriptions = self.subscriptions(&rows).await?;
        let plans = self.plans(&subscriptions).await?;
        let by_plan = plans.keys().map(|id| vec![equal("RatePlanId", id)]);
        let charges = self
            .0
            .collect(queries(CHARGES, by_plan), ChargeRow::read)
            .await?;

        let mut by_account = BTreeMap::<&str, Vec<_>>::new();
        for charge in charges.iter().flatten() {
            if let Some(subscription) = plans.get(&charge.plan).and_then(|id| subscriptions.get(id))
            {
                by_account
                    .entry(&subscription.account)
                    .or_default()
                    .push((subscription, charge));
            }
        }
        let mut accounts = BTreeMap::new();
        for row in &rows {
            let charges = by_account.get(&*row.id).map_or(&[][..], Vec::as_slice);
            let account = assemble(
                row,
                charges,
                &Calendar::new(zone, row.created.as_deref()),
                used_until,
            );
            accounts.insert(AccountName::Id(row.id.clone()), account.clone());
            accounts.insert(AccountName::Number(row.number.clone()), account);
        }
        Ok(names
            .iter()
            .map(|name| accounts.remove(name).unwrap_or_default())
            .collect())
    }

    async fn account_rows(&self, names: &[AccountName]) -> Result<Vec<AccountRow>, Trouble> {
        let by_name = names.iter().map(|name| match name {
            AccountName::Number(number) => vec![equal("AccountNumber", number)],
            AccountName::Id(id) => vec![equal("Id", id)],
        });
        let read = |row: &Record<'_>| {
            Some(AccountRow {
                id: row.text("Id")?,
                number: row.text("AccountNumber")?,
                has_parent: row.text("ParentId").is_some(),
                cycle_day: cycle_day(row),
                created: row.text("CreatedDate"),
            })
        };
        self.0.collect(queries(ACCOUNTS, by_name), read).await
    }

    /// The latest versions, by their ids.
    async fn subscriptions(
        &self,
        accounts: &[AccountRow],
    ) -> Result<BTreeMap<String, SubscriptionRow>, Trouble> {
        let ids: BTreeSet<_> = accounts.iter().map(|account| &account.id).collect();
        let by_account = ids
            .into_iter()
            .map(|id| vec![equal("AccountId", id), LATEST.into()]);
        let read = |row: &Record<'_>| {
            let subscription = SubscriptionRow {
                account: row.text("AccountId")?,
                number: row.text("Name")?,
                first_id: row.text("OriginalId").or(row.text("Id"))?,
            };
            Some((row.text("Id")?, subscription))
        };
        let rows = self
            .0
            .collect(queries(SUBSCRIPTIONS, by_account), read)
            .await?;
        Ok(rows.into_iter().collect())
    }

    /// Each plan's subscription. A removed plan still bills its days, and shows only when asked for.
    async fn plans(
        &self,
        subscriptions: &BTreeMap<String, SubscriptionRow>,
    ) -> Result<BTreeMap<String, String>, Trouble> {
        let of_each = || subscriptions.keys().map(|id| equal("SubscriptionId", id));
        let mut all = queries(PLANS, of_each().map(|own| vec![own]));
        all.extend(queries(
            PLANS,
            of_each().map(|own| vec![own, "AmendmentType != null".into()]),
        ));
        let read = |row: &Record<'_>| row.text("Id").zip(row.text("SubscriptionId"));
        Ok(self.0.collect(all, read).await?.into_iter().collect())
    }
}

fn assemble(
    row: &AccountRow,
    charges: &[(&SubscriptionRow, &ChargeRow)],
    calendar: &Calendar,
    used_until: Timestamp,
) -> Account {
    let midnight = |day: Option<Date>| day.map(|day| calendar.midnight(day));
    let segment = |&(subscription, charge): &(&SubscriptionRow, &ChargeRow)| {
        // An earlier segment may lack the date, and is invoiced if a later one is.
        let from_here_on = (charges.iter().map(|(_, other)| other))
            .filter(|other| other.number == charge.number && other.from >= charge.from);
        Segment {
            subscription_number: subscription.number.clone(),
            subscription_id: subscription.first_id.clone(),
            charge_number: charge.number.clone(),
            charge_id: charge.first_id.clone(),
            unit: charge.unit.clone(),
            from: midnight(charge.from),
            until: midnight(charge.until),
            invoiced_until: midnight(from_here_on.filter_map(|other| other.invoiced_until).max()),
            is_rated_on_demand: charge.is_rated_on_demand,
        }
    };
    let today = calendar.day_at(used_until);
    let period_ends = charges
        .iter()
        .map(|(_, charge)| charge.last_period_end(row, today));
    Account {
        number: row.number.clone(),
        segments: charges.iter().map(segment).collect(),
        bill_run_may_cover: midnight(period_ends.max()).map_or(Timestamp::MIN, |end| end.latest),
    }
}
