//! Lists the books of a vendor that has no list of everything, beside the records that were sent.

use std::collections::BTreeSet;
use std::sync::Mutex;

use futures::{StreamExt, TryStreamExt, stream};

use super::compare::Side;
use super::sent::{Ours, Standing};
use crate::lock::lock;
use crate::operate::books::{Books, Coverage};
use crate::spool::{InOrder, SortedSpool};
use crate::stored::run::Span;
use crate::vendor::Usage;
use crate::{Key, Result};

/// No vendor's period is shorter than a day, so a record from each half day meets them all.
const SAMPLE_SECONDS: i64 = 12 * 3600;

/// `reason` says why the books were not listed whole.
pub async fn list_beside(
    books: &Books<'_>,
    span: Span,
    sent: SortedSpool<Side>,
    reason: String,
    each: &mut (impl FnMut(Usage) -> Result<()> + Send),
) -> Result<Coverage> {
    let mut by_account = SortedSpool::default();
    for side in sent.sorted()? {
        if let Side::Ours(ours) = side?
            && ours.standing != Standing::OtherStream
            && (span.first..span.last).contains(&ours.sent.usage.start)
        {
            let account = ours.sent.usage.account.as_deref().unwrap_or_default();
            by_account.push(Key::of("account", &[account.as_bytes()]).value(), &*ours)?;
        }
    }
    let mut by_account = by_account.sorted()?;
    let each = Mutex::new(each);
    let accounts = std::iter::from_fn(|| next_samples(&mut by_account).transpose());
    let is_listed = stream::iter(accounts)
        .map(|samples| list_account(books, span, samples, &each))
        .buffer_unordered(books.reads_at_once())
        .try_all(std::future::ready)
        .await?;
    Ok(match is_listed {
        true => Coverage::BesideSent,
        false => Coverage::None { reason },
    })
}

fn next_samples(by_account: &mut InOrder<Ours>) -> Result<Option<Vec<Ours>>> {
    let Some(account) = by_account.next_key() else {
        return Ok(None);
    };
    let mut sampled = BTreeSet::new();
    let mut samples = Vec::new();
    while let Some(ours) = by_account.next_with(account)? {
        if sampled.insert(ours.sent.usage.start.as_second() / SAMPLE_SECONDS) {
            samples.push(ours);
        }
    }
    Ok(Some(samples))
}

/// `false`: the vendor offers no such list.
async fn list_account(
    books: &Books<'_>,
    span: Span,
    samples: Result<Vec<Ours>>,
    each: &Mutex<&mut (impl FnMut(Usage) -> Result<()> + Send)>,
) -> Result<bool> {
    let mut unmet = samples?;
    while let Some(sample) = unmet.pop() {
        let mut note = |usage: Usage| {
            unmet.retain(|ours| ours.sent.usage.marker != usage.marker);
            (lock(each))(usage)
        };
        if !books.list_beside(span, &sample.item(), &mut note).await? {
            return Ok(false);
        }
    }
    Ok(true)
}
