//! A block of named settings.

use super::{
    mistakes::{Mistakes, Place, nearest, suggestion},
    node::{Entry, Node},
};
use crate::value::quoted;

/// The settings of a connection or a stream. This crate reads the shared ones; the vendor reads its
/// own, and then calls [`Settings::allow_only`].
#[derive(Clone, Debug)]
pub struct Settings {
    node: Node,
    shared: &'static [&'static str],
}

impl Settings {
    /// A block of which someone else knows further names than `shared`.
    pub(crate) fn open(
        node: &Node,
        shared: &'static [&'static str],
        mistakes: &mut Mistakes,
    ) -> Option<Settings> {
        node.entries(mistakes)?;
        Some(Settings {
            node: node.clone(),
            shared,
        })
    }

    /// A block that may hold `names` and nothing else.
    pub fn closed(
        node: &Node,
        names: &'static [&'static str],
        mistakes: &mut Mistakes,
    ) -> Option<Settings> {
        Settings::open(node, names, mistakes).inspect(|settings| settings.allow_only(&[], mistakes))
    }

    /// Any setting as it is written, shared ones too, so that a vendor can refuse one.
    pub fn get(&self, name: &str) -> Option<&Node> {
        self.node.get(name)
    }

    /// Like `get`, but a missing setting is a mistake. `advice` says what to write.
    pub fn require(&self, name: &str, advice: &str, mistakes: &mut Mistakes) -> Option<&Node> {
        let missing = || match nearest(name, self.unshared().map(|entry| entry.name.as_str())) {
            Some(typed) => format!("`{name}` is missing; is {} a slip for it?", quoted(typed)),
            None => format!("`{name}` is missing; {advice}"),
        };
        mistakes.check(self.place(), self.get(name).ok_or_else(missing))
    }

    pub fn place(&self) -> &Place {
        &self.node.place
    }

    /// Reports every setting that is neither shared nor among `names`.
    pub fn allow_only(&self, names: &[&str], mistakes: &mut Mistakes) {
        let known = [names, self.shared].concat();
        for entry in self
            .unshared()
            .filter(|entry| !names.contains(&entry.name.as_str()))
        {
            // What follows a colon is a value, and could be a secret.
            let (name, advice) = match entry.name.split_once(':') {
                Some((name, _)) => (format!("{name}:…"), "put a space after the colon".into()),
                None => (entry.name.clone(), suggestion(&entry.name, &known)),
            };
            mistakes.add(
                entry,
                format!("unknown setting {}; {advice}", quoted(&name)),
            );
        }
    }

    pub fn entries(&self) -> &[Entry] {
        self.node.as_map().unwrap_or_default()
    }

    pub(crate) fn unshared(&self) -> impl Iterator<Item = &Entry> {
        self.entries()
            .iter()
            .filter(|entry| !self.shared.contains(&entry.name.as_str()))
    }

    /// Reports `name`, if it is set, as something that cannot be used here.
    pub fn refuse(&self, name: &str, why: &str, mistakes: &mut Mistakes) {
        if let Some(node) = self.get(name) {
            mistakes.add(node, format!("`{name}` {why}"));
        }
    }
}
