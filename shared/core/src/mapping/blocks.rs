//! The `map` and `custom` blocks of a stream or a charge.

use super::{
    Compiler,
    field::Field,
    schema::{CustomRule, FieldSpec, Kind, Schema},
};
use crate::{
    Digits, Entry, Mistakes, Node, Settings, config::mistakes::nearest, quoted, suggestion,
};

/// Fields are named by their places among all of the mapping's.
#[derive(Default)]
pub struct Blocks {
    pub vendor: Vec<usize>,
    pub custom: Vec<usize>,
    /// The vendor's fields that `map` names or means to, whether or not their forms are right.
    pub named: Vec<String>,
}

impl Blocks {
    pub(super) fn compile(
        settings: &Settings,
        schema: &Schema,
        fields: &mut Vec<Field>,
        compiler: &mut Compiler,
    ) -> Blocks {
        let mut named = Vec::new();
        Blocks {
            vendor: add(fields, compiler.vendor_fields(settings, schema, &mut named)),
            custom: add(fields, compiler.custom_fields(settings, schema)),
            named,
        }
    }
}

/// The places that the new fields get.
pub fn add(fields: &mut Vec<Field>, new: Vec<Field>) -> Vec<usize> {
    let first = fields.len();
    fields.extend(new);
    (first..fields.len()).collect()
}

impl Compiler<'_> {
    fn vendor_fields(
        &mut self,
        settings: &Settings,
        schema: &Schema,
        named: &mut Vec<String>,
    ) -> Vec<Field> {
        if schema.fields.is_empty() {
            settings.refuse(
                "map",
                "does not apply to this connection, which takes no mapped fields",
                self.mistakes,
            );
            return Vec::new();
        }
        let Some(map) = settings.get("map") else {
            return Vec::new();
        };
        let known = schema.fields.iter().map(|spec| spec.name.clone());
        *named = match map.entries(self.mistakes) {
            Some(entries) => self.meant_fields(entries, schema),
            None => known.collect(),
        };
        schema
            .fields
            .iter()
            .filter_map(|spec| self.vendor_field(spec, map.get(&spec.name)?))
            .collect()
    }

    /// Reports unknown names, and counts each as the field that it is a slip for.
    fn meant_fields(&mut self, entries: &[Entry], schema: &Schema) -> Vec<String> {
        let names: Vec<_> = schema
            .fields
            .iter()
            .map(|spec| spec.name.as_str())
            .collect();
        let mut meant = Vec::new();
        for entry in entries {
            let advice = if names.contains(&entry.name.as_str()) {
                meant.push(entry.name.clone());
                continue;
            } else if schema.custom.is_some() && entry.name.ends_with("__c") {
                "custom fields go under `custom`".into()
            } else {
                meant.extend(nearest(&entry.name, names.iter().copied()).map(String::from));
                suggestion(&entry.name, &names)
            };
            self.mistakes.add(
                entry,
                format!("the vendor has no field {}; {advice}", quoted(&entry.name)),
            );
        }
        meant
    }

    pub(super) fn vendor_field(&mut self, spec: &FieldSpec, node: &Node) -> Option<Field> {
        if let Some(kind) = node.get("type") {
            self.mistakes.add(
                kind,
                format!(
                    "`type` applies only to custom fields; that of {} is the vendor's",
                    spec.name
                ),
            );
        }
        Field::compile(spec.clone(), node, self)
    }

    fn custom_fields(&mut self, settings: &Settings, schema: &Schema) -> Vec<Field> {
        let (Some(node), Some(rule)) = (settings.get("custom"), &schema.custom) else {
            settings.refuse(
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
        fields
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
