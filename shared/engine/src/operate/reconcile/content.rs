//! Whether two records bill the same.

use crate::Key;
use crate::vendor::Usage;

pub fn content_key(usage: &Usage, by_account_id: bool) -> u128 {
    let account = if by_account_id {
        &usage.account_id
    } else {
        &usage.account
    };
    let parts = [
        account.as_deref().unwrap_or_default().to_lowercase(),
        usage.unit.to_lowercase(),
        usage.quantity.to_string(),
        usage.start.as_second().to_string(),
    ];
    Key::of("content", &parts.each_ref().map(String::as_bytes)).value()
}

/// In words.
pub fn changes(sent: &Usage, held: &Usage) -> Vec<String> {
    let same = |one: &str, other: &str| one == other || one.to_lowercase() == other.to_lowercase();
    let mut changes = Vec::new();
    let accounts = [
        (&sent.account, &held.account),
        (&sent.account_id, &held.account_id),
    ];
    let accounts = accounts.map(|(sent, held)| sent.as_ref().zip(held.as_ref()));
    if let Some((sent, held)) = accounts.iter().flatten().next()
        && !accounts
            .iter()
            .flatten()
            .any(|(sent, held)| same(sent, held))
    {
        changes.push(format!("account {sent} is now {held}"));
    }
    if !same(&sent.unit, &held.unit) {
        changes.push(format!("unit {} is now {}", sent.unit, held.unit));
    }
    if sent.quantity != held.quantity {
        changes.push(format!(
            "quantity {} is now {}",
            sent.quantity, held.quantity
        ));
    }
    if sent.start.duration_since(held.start).unsigned_abs() >= super::MARGIN {
        changes.push(format!("start {} is now {}", sent.start, held.start));
    }
    changes
}
