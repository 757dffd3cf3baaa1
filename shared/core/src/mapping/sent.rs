//! The mapping of records that are in the vendor's terms already, such as an aggregate that was
//! refused and then fixed.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Mapping,
    charges::ChargeFields,
    field::Field,
    filter::Filter,
    form::Form,
    mapped::Outline,
    schema::{FieldSpec, Role, Schema},
    source::Slots,
};
use crate::{Charge, DecimalMark, Input, Place, Scaling};

impl Mapping {
    /// Reads each of the vendor's fields but the markers, and each custom field of any charge, under
    /// the name that it is sent by. It has no key, changes no value and gives one record a row.
    pub fn of_sent_fields(&self, schema: &Schema, place: &Place) -> Mapping {
        let custom: BTreeMap<&str, &FieldSpec> = (self.charge_fields.iter())
            .flat_map(|charge| charge.outline.custom_fields())
            .map(|index| (&*self.fields[index].spec.name, &self.fields[index].spec))
            .collect();
        let nest_under = schema.custom.as_ref().and_then(|rule| rule.nest_under);
        let mut slots = Slots::default();
        let mut field = |spec: &FieldSpec, nest_under: Option<&str>| {
            let nest = nest_under.map(|name| format!("{name}."));
            let path = nest.unwrap_or_default() + &spec.name;
            let slot = slots.named(&path, false).expect("a field has a name");
            // A fix may leave spaces around an id. Elsewhere they may come from the configuration.
            let is_untrimmed = |own: &Field| own.spec.name == spec.name && own.form.keeps_spaces();
            let keeps_spaces = spec.role == Role::Other || self.fields.iter().any(is_untrimmed);
            Field {
                spec: spec.clone(),
                form: Form::field(slot, keeps_spaces),
                scaling: Scaling::of_kind(spec.kind),
                uses: BTreeSet::new(),
                place: place.clone(),
                written: String::new(),
            }
        };
        let own = (schema.fields.iter()).filter(|spec| spec.role != Role::Marker);
        let mut fields: Vec<_> = own.map(|spec| field(spec, None)).collect();
        let custom_start = fields.len();
        fields.extend(custom.values().map(|spec| field(spec, nest_under)));
        let members: Vec<_> = (0..fields.len()).collect();
        let specs = fields.iter().map(|field| &field.spec).enumerate();
        let outline = Outline::new(specs, custom_start, nest_under);
        Mapping {
            input: Input {
                timezone: self.input.timezone.clone(),
                decimal: Some(DecimalMark::Point),
                ..Input::default()
            },
            wanted: slots.wanted,
            expected: Vec::new(),
            splitter: None,
            computed: Vec::new(),
            filter: Filter::default(),
            key: Vec::new(),
            key_definitions: Vec::new(),
            version: None,
            shared: Vec::new(),
            charges: vec![Charge {
                scaling: schema.count_scaling(),
                ..Charge::default()
            }],
            charge_fields: vec![ChargeFields::new(&fields, &members, outline, schema)],
            fields,
            not_before: None,
        }
    }
}
