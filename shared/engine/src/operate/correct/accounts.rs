//! What a plan does to each account and unit, in bounded memory.

use meterpost_core::{Decimal, Sum};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use crate::Result;
use crate::spool::{InOrder, SortedSpool};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct AccountChange {
    pub account: String,
    pub unit: String,
    /// At the vendor, or waiting for a flush.
    pub now: Sum,
    pub after: Sum,
    pub added: u64,
    pub changed: u64,
    pub removed: u64,
    /// Records that differ, and that are invoiced or cannot be withdrawn.
    pub invoiced: u64,
    /// The part of `after` that this plan sends as offsets.
    pub offset: Sum,
    /// What is right, less `after`.
    pub memo: Sum,
}

/// One step of a plan. A record's quantity is a `Decimal`, which is far quicker to store than a `Sum`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Effect {
    Stays(Decimal),
    /// A record that differs, and has to stay.
    Invoiced(Decimal),
    Goes {
        quantity: Decimal,
        is_replaced: bool,
    },
    /// One that accrues has no quantity of its own.
    Comes {
        quantity: Decimal,
        replaces: bool,
    },
    /// A record that was to come is not sent after all.
    Late(Decimal),
    Aggregate {
        now: Sum,
        after: Sum,
        removed: u64,
        invoiced: u64,
    },
    Offset(Sum),
    Memo(Sum),
}

impl AccountChange {
    fn add(&mut self, effect: Effect) {
        match effect {
            Effect::Stays(quantity) => {
                self.now += quantity;
                self.after += quantity;
            }
            Effect::Invoiced(quantity) => {
                self.add(Effect::Stays(quantity));
                self.invoiced += 1;
            }
            Effect::Goes {
                quantity,
                is_replaced,
            } => {
                self.now += quantity;
                self.removed += u64::from(!is_replaced);
            }
            Effect::Comes { quantity, replaces } => {
                self.after += quantity;
                self.changed += u64::from(replaces);
                self.added += u64::from(!replaces);
            }
            Effect::Late(quantity) => {
                self.after -= quantity;
                self.added -= 1;
                self.invoiced += 1;
            }
            Effect::Aggregate {
                now,
                after,
                removed,
                invoiced,
            } => {
                self.now += now;
                self.after += after;
                self.removed += removed;
                self.invoiced += invoiced;
            }
            Effect::Offset(difference) => {
                self.after += difference;
                self.offset += difference;
            }
            Effect::Memo(difference) => self.memo += difference,
        }
    }

    fn differs(&self) -> bool {
        self.now != self.after
            || !self.memo.is_zero()
            || self.added + self.changed + self.removed + self.invoiced > 0
    }
}

#[derive(Default)]
pub struct Accounts {
    /// By a hash of the two names, which what stays does without.
    effects: SortedSpool<(Option<(String, String)>, Effect)>,
    /// What all accounts' names begin with.
    stem: Option<String>,
}

impl Accounts {
    pub fn note(&mut self, account: &str, unit: &str, effect: Effect) -> Result<()> {
        let mut names = None;
        if !matches!(effect, Effect::Stays(_)) {
            let stem = self.stem.get_or_insert_with(|| account.into());
            while !account.starts_with(&**stem) {
                stem.pop();
            }
            names = Some((account.into(), unit.into()));
        }
        let key = xxh3_128_with_seed(account.as_bytes(), xxh3_64(unit.as_bytes()));
        self.effects.push(key, &(names, effect))
    }

    /// The counts of all accounts together, and those that differ, in the order of how their names begin.
    pub fn finish(self) -> Result<(AccountChange, InOrder<AccountChange>)> {
        let stem = self.stem.unwrap_or_default().len();
        let mut total = AccountChange::default();
        let mut effects = self.effects.sorted()?;
        let mut by_start = SortedSpool::default();
        while let Some(key) = effects.next_key() {
            let mut change = AccountChange::default();
            while let Some((names, effect)) = effects.next_with(key)? {
                if let Some(names) = names {
                    (change.account, change.unit) = names;
                }
                change.add(effect);
            }
            if change.differs() {
                total.added += change.added;
                total.changed += change.changed;
                total.removed += change.removed;
                total.invoiced += change.invoiced;
                let name = change.account.bytes().skip(stem);
                let name = name.chain([0]).chain(change.unit.bytes());
                let mut start = [0; 16];
                (start.iter_mut().zip(name)).for_each(|(place, byte)| *place = byte);
                by_start.push(u128::from_be_bytes(start), &change)?;
            }
        }
        Ok((total, by_start.sorted()?))
    }
}
