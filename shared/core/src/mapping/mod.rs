//! A stream's `map`, `custom`, `where` and `key`, compiled once against a vendor's fields.

mod field;
pub(crate) mod filter;
pub(crate) mod form;
pub mod mapped;
pub mod mapper;
mod mark_signs;
pub mod schema;
mod source;
mod table;
mod template;
mod version;

use std::sync::Arc;

use jiff::Timestamp;
use meterpost_formats::Wanted;

use self::{
    field::Field,
    filter::Filter,
    mapped::Outline,
    mapper::Mapper,
    schema::{CustomRule, FieldSpec, Kind, Role, Schema},
    source::{Slot, Slots},
};
use crate::{
    Connection, Digits, Entry, Input, KeyKind, Mistakes, Node, NotBefore, Scaling, Stream, quoted,
    suggestion,
};

pub struct Mapping {
    input: Input,
    wanted: Vec<Wanted>,
    filter: Filter,
    key: Vec<Slot>,
    version: Option<Slot>,
    /// In the schema's order, then the custom ones by name.
    fields: Vec<Field>,
    /// The order of reading: the start comes first, as tables need it.
    order: Vec<usize>,
    one_of: Vec<Vec<usize>>,
    outline: Arc<Outline>,
    scaling: Scaling,
    not_before: Option<NotBefore>,
    is_summed: bool,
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
        let has_start = schema.fields.iter().any(|spec| spec.role == Role::Start);
        let mut compiler = Compiler {
            stream,
            connection,
            has_start,
            slots: Slots::default(),
            mistakes,
        };
        let key = compiler.key();
        let mut fields = compiler.vendor_fields(schema);
        fields.extend(
            schema
                .extra
                .iter()
                .filter_map(|(spec, node)| compiler.vendor_field(spec, node)),
        );
        let custom_start = fields.len();
        fields.extend(compiler.custom_fields(schema));
        let filter = stream
            .settings
            .get("where")
            .map(|node| Filter::compile(node, &mut compiler));
        let version = stream
            .settings
            .get("version")
            .and_then(|node| compiler.slots.at(node, true, compiler.mistakes));
        compiler.check_needs(schema);
        let wanted = compiler.slots.wanted;
        if mistakes.additions() > before {
            return None;
        }
        let mut order: Vec<_> = (0..fields.len()).collect();
        order.sort_by_key(|&index| fields[index].spec.role != Role::Start);
        let position = |name: &String| fields.iter().position(|field| field.spec.name == *name);
        let quantity = fields
            .iter()
            .find(|field| field.spec.role == Role::Quantity);
        let nest_under = schema.custom.as_ref().and_then(|rule| rule.nest_under);
        Some(Mapping {
            input: stream.input.clone(),
            wanted,
            filter: filter.unwrap_or_default(),
            key,
            version,
            order,
            one_of: schema
                .one_of
                .iter()
                .map(|group| group.iter().filter_map(position).collect())
                .collect(),
            outline: Outline::new(
                fields.iter().map(|field| &field.spec),
                custom_start,
                nest_under,
            )
            .into(),
            scaling: quantity
                .map(|field| field.scaling.clone())
                .unwrap_or_default(),
            not_before: stream.not_before,
            is_summed: stream.aggregate.is_some(),
            fields,
        })
    }

    /// The source fields to open a reader with.
    pub fn wanted(&self) -> &[Wanted] {
        &self.wanted
    }

    /// The quantity's.
    pub fn scaling(&self) -> &Scaling {
        &self.scaling
    }

    /// Whether a field, by the name that the vendor gets, has a form or passes through.
    pub fn maps(&self, field_name: &str) -> bool {
        self.fields
            .iter()
            .any(|field| field.spec.name == field_name)
    }

    pub fn mapper(&self, now: Timestamp) -> Mapper<'_> {
        Mapper::new(self, now)
    }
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

    fn vendor_fields(&mut self, schema: &Schema) -> Vec<Field> {
        let settings = &self.stream.settings;
        if schema.fields.is_empty() {
            settings.refuse(
                "map",
                "does not apply to this connection, which takes no mapped fields",
                self.mistakes,
            );
            return Vec::new();
        }
        if schema.pass_through && settings.get("map").is_none() {
            // A sum has a marker of its own.
            let specs = schema
                .fields
                .iter()
                .filter(|spec| spec.role != Role::Marker || self.stream.aggregate.is_none());
            return specs
                .filter_map(|spec| Field::passing_through(spec.clone(), self))
                .collect();
        }
        let required = schema
            .fields
            .iter()
            .filter(|spec| spec.required)
            .map(|spec| vec![spec.name.clone()]);
        let needed: Vec<_> = schema.one_of.iter().cloned().chain(required).collect();
        let advice = format!(
            "it needs {}",
            needed
                .iter()
                .map(|group| group.join(" or "))
                .collect::<Vec<_>>()
                .join(", ")
        );
        let Some(map) = settings.require("map", &advice, self.mistakes) else {
            return Vec::new();
        };
        let Some(entries) = map.entries(self.mistakes) else {
            return Vec::new();
        };
        let meant = self.unknown_fields(entries, schema);
        for group in needed.iter().filter(|group| {
            group
                .iter()
                .all(|name| map.get(name).is_none() && !meant.contains(name))
        }) {
            self.mistakes.add(
                map,
                format!(
                    "`map` lacks `{}`, which the vendor requires",
                    group.join("` or `")
                ),
            );
        }
        schema
            .fields
            .iter()
            .filter_map(|spec| self.vendor_field(spec, map.get(&spec.name)?))
            .collect()
    }

    /// Reports them, and returns the fields that they are slips for.
    fn unknown_fields(&mut self, entries: &[Entry], schema: &Schema) -> Vec<String> {
        let names: Vec<_> = schema
            .fields
            .iter()
            .map(|spec| spec.name.as_str())
            .collect();
        let mut meant = Vec::new();
        for entry in entries
            .iter()
            .filter(|entry| !names.contains(&entry.name.as_str()))
        {
            let advice = if schema.custom.is_some() && entry.name.ends_with("__c") {
                "custom fields go under `custom`".into()
            } else {
                meant.extend(
                    crate::config::mistakes::nearest(&entry.name, names.iter().copied())
                        .map(String::from),
                );
                suggestion(&entry.name, &names)
            };
            self.mistakes.add(
                entry,
                format!("the vendor has no field {}; {advice}", quoted(&entry.name)),
            );
        }
        meant
    }

    fn vendor_field(&mut self, spec: &FieldSpec, node: &Node) -> Option<Field> {
        if let Some(kind) = node.get("type") {
            self.mistakes.add(
                kind,
                format!(
                    "`type` applies only to custom fields; that of {} is the vendor's",
                    spec.name
                ),
            );
        }
        if spec.role == Role::Marker && self.stream.aggregate.is_some() {
            self.mistakes.add(
                node,
                format!(
                    "{} cannot be mapped under `aggregate`, as each sum gets its own; remove it",
                    spec.name
                ),
            );
        }
        Field::compile(spec.clone(), node, self)
    }

    fn custom_fields(&mut self, schema: &Schema) -> Vec<Field> {
        let (Some(node), Some(rule)) = (self.stream.settings.get("custom"), &schema.custom) else {
            self.stream.settings.refuse(
                "custom",
                "does not apply to this vendor; any such fields that it has go under `map`",
                self.mistakes,
            );
            return Vec::new();
        };
        let mut fields: Vec<Field> = Vec::new();
        for entry in node.entries(self.mistakes).unwrap_or_default() {
            let spec = custom_spec(entry, rule, self.mistakes);
            let beside = schema.fields.iter().filter(|_| rule.nest_under.is_none());
            if beside
                .chain(fields.iter().map(|field| &field.spec))
                .any(|other| other.name == spec.name)
            {
                self.mistakes.add(
                    entry,
                    format!("there is already a field {}", quoted(&spec.name)),
                );
            }
            fields.extend(Field::compile(spec, &entry.value, self));
        }
        fields.sort_by(|one, other| one.spec.name.cmp(&other.spec.name));
        fields
    }

    /// Settings that need a quantity or a time, which a query has not.
    fn check_needs(&mut self, schema: &Schema) {
        let settings = &self.stream.settings;
        if !schema.fields.iter().any(|spec| spec.role == Role::Quantity) {
            settings.refuse(
                "aggregate",
                "needs a quantity, so it belongs on the stream that bills",
                self.mistakes,
            );
        }
        if !self.has_start {
            for name in ["not_before", "remember"] {
                settings.refuse(
                    name,
                    "needs a start time, so it belongs on the stream that bills",
                    self.mistakes,
                );
            }
        }
    }
}

fn custom_spec(entry: &Entry, rule: &CustomRule, mistakes: &mut Mistakes) -> FieldSpec {
    let stem = entry.name.strip_suffix(rule.suffix).unwrap_or(&entry.name);
    let is_word = stem
        .chars()
        .all(|char| char.is_ascii_alphanumeric() || char == '_');
    if stem.is_empty() || !is_word && !rule.suffix.is_empty() {
        mistakes.add(
            entry,
            format!(
                "{} is not a custom field's API name, which has letters, digits and `_`",
                quoted(&entry.name)
            ),
        );
    }
    let text = Kind::Text { max_chars: None };
    let kinds = [
        ("text", text),
        ("number", Kind::Decimal(Digits::default())),
        ("boolean", Kind::Boolean),
        ("time", Kind::Time),
    ];
    let kind = entry
        .value
        .get("type")
        .and_then(|node| node.pick(&kinds, mistakes));
    FieldSpec {
        check: rule.check,
        ..FieldSpec::new(format!("{stem}{}", rule.suffix), kind.unwrap_or(text))
    }
}
