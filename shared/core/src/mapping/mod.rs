//! A stream's `split`, `fields`, `where`, `key`, `map`, `custom` and `charges`, compiled once
//! against a vendor's fields.

mod blocks;
mod charges;
mod computed;
pub mod expected;
mod expression;
mod field;
pub(crate) mod filter;
pub(crate) mod form;
pub mod mapped;
pub mod mapper;
mod mark_signs;
pub mod schema;
mod sent;
mod shortcut;
mod source;
pub mod split;
mod store;
mod table;
mod template;
mod version;

use std::collections::BTreeSet;

use jiff::Timestamp;
use meterpost_formats::{NAME_FIELD, PARENT_FIELD, PATH_FIELD, Wanted};

use self::{
    charges::{ChargeFields, Layout},
    computed::Definition,
    field::Field,
    filter::Filter,
    mapper::Mapper,
    schema::{Role, Schema},
    source::{Slot, Slots},
    split::Splitter,
};
use crate::{Charge, Connection, Input, KeyKind, Late, Mistakes, Node, NotBefore, Stream};

pub struct Mapping {
    input: Input,
    wanted: Vec<Wanted>,
    /// The places in `wanted` of those that some source must have had.
    expected: Vec<usize>,
    splitter: Option<Splitter>,
    /// With `split`, its two ends come first.
    computed: Vec<Definition>,
    filter: Filter,
    key: Vec<Slot>,
    key_definitions: Vec<String>,
    version: Option<Slot>,
    /// The stream's and every charge's.
    fields: Vec<Field>,
    /// The fields that are read once for all charges, in order.
    shared: Vec<usize>,
    charges: Vec<Charge>,
    /// One for each charge.
    charge_fields: Vec<ChargeFields>,
    not_before: Option<NotBefore>,
}

impl Mapping {
    /// Reads the stream's tables too. `None` if it adds a mistake.
    pub fn compile(
        stream: &Stream,
        connection: &Connection,
        schema: &Schema,
        mistakes: &mut Mistakes,
    ) -> Option<Mapping> {
        let before = mistakes.additions();
        let mut compiler = Compiler {
            stream,
            connection,
            has_start: schema.has(Role::Start),
            slots: Slots::default(),
            mistakes,
        };
        let mut computed = Vec::new();
        let splitter = Splitter::compile(&mut compiler, &mut computed);
        computed::compile(&mut compiler, &mut computed);
        compiler.slots.take_used();
        let key = compiler.key();
        let key_uses = compiler.slots.take_used();
        let Layout {
            fields,
            shared,
            charges,
            charge_fields,
        } = Layout::compile(&mut compiler, schema, &computed);
        let filter = Filter::compile(&stream.settings, &mut compiler);
        let version = stream
            .settings
            .get("version")
            .and_then(|node| compiler.slots.at(node, true, compiler.mistakes));
        compiler.check_needs(schema);
        let expected = compiler.expected();
        let wanted = compiler.slots.wanted;
        if mistakes.additions() > before {
            return None;
        }
        Some(Mapping {
            input: stream.input.clone(),
            key_definitions: (key_uses.iter())
                .filter_map(|&index| computed[index].written.clone())
                .chain(keyed_surroundings(&stream.key, &wanted))
                .collect(),
            wanted,
            expected,
            splitter,
            computed,
            filter,
            key,
            version,
            fields,
            shared,
            charges,
            charge_fields,
            not_before: stream.not_before.filter(|_| stream.late == Late::Reject),
        })
    }

    /// The source fields to open a reader with.
    pub fn wanted(&self) -> &[Wanted] {
        &self.wanted
    }

    /// At least one, as they are written.
    pub fn charges(&self) -> &[Charge] {
        &self.charges
    }

    /// The `fields`, and those from around a record, that the key is made from. If one changes, keys change.
    pub fn key_definitions(&self) -> &[String] {
        &self.key_definitions
    }

    /// Whether a field, by the name that the vendor gets, has a form or passes through.
    pub fn maps(&self, field_name: &str) -> bool {
        self.fields
            .iter()
            .any(|field| field.spec.name == field_name)
    }

    /// Drops a `not_before` that is an age.
    pub fn take_any_age(&mut self) {
        self.not_before = self.not_before.filter(|limit| limit.fixed().is_some());
    }

    pub fn mapper(&self, now: Timestamp) -> Mapper<'_> {
        Mapper::new(self, now)
    }
}

/// The fields from around a record that count in its key because the stream names them.
fn keyed_surroundings(key: &KeyKind, wanted: &[Wanted]) -> BTreeSet<String> {
    let counted: &[&str] = match key {
        KeyKind::Content => &[PATH_FIELD, PARENT_FIELD, NAME_FIELD],
        KeyKind::Source => &[PATH_FIELD],
        KeyKind::Fields(_) => &[],
    };
    let paths = wanted.iter().map(|field| &field.path);
    let paths = paths.filter(|path| counted.iter().any(|name| path.starts_with(name)));
    paths.map(|path| path.as_str().to_owned()).collect()
}

impl std::fmt::Debug for Mapping {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter
            .debug_list()
            .entries(self.fields.iter().map(|field| &field.spec.name))
            .finish()
    }
}

struct Compiler<'a> {
    stream: &'a Stream,
    connection: &'a Connection,
    has_start: bool,
    slots: Slots,
    mistakes: &'a mut Mistakes,
}

impl Compiler<'_> {
    fn key(&mut self) -> Vec<Slot> {
        let KeyKind::Fields(names) = &self.stream.key else {
            return Vec::new();
        };
        let place = self
            .stream
            .settings
            .get("key")
            .map_or(&self.stream.place, Node::place);
        names
            .iter()
            .filter_map(|name| self.mistakes.check(place, self.slots.named(name, true)))
            .collect()
    }

    /// Settings that need a quantity or a time, which a query has not.
    fn check_needs(&mut self, schema: &Schema) {
        for (role, what, names) in [
            (
                Role::Quantity,
                "a quantity",
                &["aggregate", "charges", "split"][..],
            ),
            (Role::Start, "a start time", &["not_before", "remember"]),
        ] {
            for name in names.iter().filter(|_| !schema.has(role)) {
                let why = format!("needs {what}, so it belongs on the stream that bills");
                self.stream.settings.refuse(name, &why, self.mistakes);
            }
        }
    }
}
