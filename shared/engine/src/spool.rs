//! Any number of values, sorted by a key in bounded memory.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::sorter::{Sorted, Sorter};
use crate::stored::append;
use crate::{Error, Key, Result};

/// A correction's plan fills seven at once.
const MEMORY_BYTES: usize = 8 << 20;

pub struct SortedSpool<T> {
    sorter: Sorter,
    pushed: u32,
    encoded: Vec<u8>,
    values: PhantomData<T>,
}

impl<T> Default for SortedSpool<T> {
    fn default() -> Self {
        Self {
            sorter: Sorter::new(MEMORY_BYTES),
            pushed: 0,
            encoded: Vec::new(),
            values: PhantomData,
        }
    }
}

impl<T: Serialize + DeserializeOwned> SortedSpool<T> {
    /// Values with equal keys keep their order.
    pub fn push(&mut self, key: u128, value: &T) -> Result<()> {
        self.pushed = self.pushed.saturating_add(1);
        self.encoded.clear();
        append(value, &mut self.encoded);
        Ok(self.sorter.push((key, self.pushed), &self.encoded)?)
    }

    pub fn sorted(self) -> Result<InOrder<T>> {
        let mut values = InOrder {
            sorted: self.sorter.finish()?,
            head: None,
        };
        values.advance()?;
        Ok(values)
    }
}

/// A list that may be too long for memory. It is read once.
pub struct InOrder<T> {
    sorted: Sorted,
    head: Option<(u128, T)>,
}

impl<T: DeserializeOwned> InOrder<T> {
    fn advance(&mut self) -> Result<Option<T>> {
        let next = match self.sorted.next_record()? {
            Some(((key, _), bytes)) => {
                let failed = |cause| Error::store("read a temporary file", cause);
                Some((key, postcard::from_bytes(bytes).map_err(failed)?))
            }
            None => None,
        };
        Ok(std::mem::replace(&mut self.head, next).map(|(_, value)| value))
    }

    pub(crate) fn next_key(&self) -> Option<u128> {
        self.head.as_ref().map(|(key, _)| *key)
    }

    /// The next value, if it has this key.
    pub(crate) fn next_with(&mut self, key: u128) -> Result<Option<T>> {
        if self.next_key() == Some(key) {
            return self.advance();
        }
        Ok(None)
    }

    /// The first value with this key. Those before it are dropped.
    pub(crate) fn skip_to(&mut self, key: u128) -> Result<Option<T>> {
        while self.next_key().is_some_and(|next| next < key) {
            self.advance()?;
        }
        self.next_with(key)
    }

    /// The values that share the next key.
    pub(crate) fn next_group(&mut self) -> Result<Option<Vec<T>>> {
        let Some(key) = self.next_key() else {
            return Ok(None);
        };
        std::iter::from_fn(|| self.next_with(key).transpose())
            .collect::<Result<_>>()
            .map(Some)
    }

    /// The next keys, and what `reduce` makes of each one's values. It gets them one at a time, as
    /// a key may have any number. Those that it leaves are dropped.
    pub(crate) fn next_groups<G>(
        &mut self,
        keys_max: usize,
        mut reduce: impl FnMut(&mut dyn Iterator<Item = Result<T>>) -> Result<G>,
    ) -> Result<(Vec<Key>, Vec<G>)> {
        let mut keys = Vec::new();
        let mut groups = Vec::new();
        while keys.len() < keys_max
            && let Some(key) = self.next_key()
        {
            let mut values = std::iter::from_fn(|| self.next_with(key).transpose());
            keys.push(Key::from_value(key));
            groups.push(reduce(&mut values)?);
            values.try_for_each(|value| value.map(drop))?;
        }
        Ok((keys, groups))
    }

    /// Empty at the end.
    pub(crate) fn next_batch(&mut self, values_max: usize) -> Result<Vec<T>> {
        self.take(values_max).collect()
    }
}

impl<T: DeserializeOwned> Iterator for InOrder<T> {
    type Item = Result<T>;

    fn next(&mut self) -> Option<Result<T>> {
        self.advance().transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_in_one_batch_of_groups_however_few_of_its_values_are_read() {
        let mut spool = SortedSpool::default();
        for (key, value) in [(3, 'a'), (2, 'b'), (1, 'c'), (2, 'd'), (1, 'e')] {
            spool.push(key, &value).unwrap();
        }
        let mut values = spool.sorted().unwrap();
        for (keys, firsts) in [(&[1, 2][..], "cb"), (&[3], "a"), (&[], "")] {
            let batch = values.next_groups(2, |group| group.next().unwrap());
            let keys = keys.iter().copied().map(Key::from_value).collect();
            assert_eq!(batch.unwrap(), (keys, firsts.chars().collect()));
        }
    }
}
