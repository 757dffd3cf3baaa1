//! Each charge's fields: its own laid over the stream's, and the rules that they must meet together.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use xxhash_rust::xxh3::xxh3_64;

use super::{
    Compiler,
    blocks::{Blocks, add},
    computed::Definition,
    field::Field,
    filter::Filter,
    mapped::Outline,
    schema::{FieldSpec, Role, Schema},
    source::Slot,
    split::ENDS,
};
use crate::{Aggregate, Charge, Mistakes, Node, Settings, Take};

/// Fields are named by their places in [`Layout::fields`].
pub struct ChargeFields {
    pub filter: Filter,
    /// Those that are not shared, in the order of reading: the start comes first, as tables need it.
    pub own: Vec<usize>,
    pub one_of: Vec<Vec<usize>>,
    pub end: Option<usize>,
    pub of: Option<Slot>,
    pub outline: Arc<Outline>,
}

impl ChargeFields {
    /// With no filter, and nothing shared. The vendor's fields come first among `members`.
    pub fn new(fields: &[Field], members: &[usize], outline: Outline, schema: &Schema) -> Self {
        let spec = |index: usize| &fields[index].spec;
        let vendors = &members[..members.len() - outline.custom_fields().count()];
        let named = |name: &String| vendors.iter().copied().find(|&it| spec(it).name == *name);
        let mut own = members.to_vec();
        own.sort_by_key(|&index| spec(index).role != Role::Start);
        ChargeFields {
            filter: Filter::default(),
            own,
            one_of: (schema.one_of.iter())
                .map(|group| group.iter().filter_map(named).collect())
                .collect(),
            end: vendors
                .iter()
                .copied()
                .find(|&it| spec(it).role == Role::End),
            of: None,
            outline: outline.into(),
        }
    }
}

pub struct Layout {
    pub fields: Vec<Field>,
    pub shared: Vec<usize>,
    pub charges: Vec<Charge>,
    pub charge_fields: Vec<ChargeFields>,
}

/// A charge as it is written. A stream without `charges` is its own.
struct Written<'a> {
    name: Option<&'a str>,
    settings: &'a Settings,
    aggregate: Option<&'a Aggregate>,
    /// Where `aggregate` is set.
    aggregate_node: Option<&'a Node>,
}

impl Layout {
    pub(super) fn compile(
        compiler: &mut Compiler,
        schema: &Schema,
        computed: &[Definition],
    ) -> Layout {
        let written = Written::all(compiler);
        let mut layout = Layout {
            fields: Vec::new(),
            shared: Vec::new(),
            charges: Vec::new(),
            charge_fields: Vec::new(),
        };
        let common = layout.stream_blocks(&written, schema, compiler);
        for charge in &written {
            layout.add_charge(charge, &common, schema, computed, compiler);
        }
        layout.check_markers(&written, compiler.mistakes);
        layout.check_custom_kinds(compiler.mistakes);
        layout.share();
        layout
    }

    fn stream_blocks(
        &mut self,
        charges: &[Written],
        schema: &Schema,
        compiler: &mut Compiler,
    ) -> Blocks {
        let stream = compiler.stream;
        let mut blocks = Blocks::compile(&stream.settings, schema, &mut self.fields, compiler);
        if stream.blocks("map").next().is_none() && !schema.fields.is_empty() {
            blocks.named = schema.fields.iter().map(|spec| spec.name.clone()).collect();
            if schema.pass_through {
                let passing = (schema.fields.iter())
                    .filter(|spec| charges.iter().any(|charge| charge.takes(spec)))
                    .filter_map(|spec| Field::passing_through(spec.clone(), compiler));
                blocks.vendor = add(&mut self.fields, passing.collect());
            } else {
                let groups: Vec<_> = needed(schema).map(|group| group.join(" or ")).collect();
                let advice = format!("it needs {}", groups.join(", "));
                stream.settings.require("map", &advice, compiler.mistakes);
            }
        }
        let extra =
            (schema.extra.iter()).filter_map(|(spec, node)| compiler.vendor_field(spec, node));
        blocks.vendor.extend(add(&mut self.fields, extra.collect()));
        if charges.iter().all(Written::counts) {
            refuse_quantity(&stream.settings, schema, compiler.mistakes);
        }
        blocks
    }

    fn add_charge(
        &mut self,
        charge: &Written,
        common: &Blocks,
        schema: &Schema,
        computed: &[Definition],
        compiler: &mut Compiler,
    ) {
        let (own, filter) = match charge.name {
            Some(_) => (
                Blocks::compile(charge.settings, schema, &mut self.fields, compiler),
                Filter::compile(charge.settings, compiler),
            ),
            None => Default::default(),
        };
        let fields = &self.fields;
        let name = |index: usize| &fields[index].spec.name;
        let overlay = |own: &[usize], common: &[usize]| -> Vec<usize> {
            let is_replaced = |&index: &usize| own.iter().any(|&own| name(own) == name(index));
            let kept = common.iter().filter(|index| !is_replaced(index));
            kept.chain(own).copied().collect()
        };
        let mut members = overlay(&own.vendor, &common.vendor);
        let place_in_schema = |index| {
            schema
                .fields
                .iter()
                .position(|spec| spec.name == *name(index))
        };
        members.sort_by_key(|&index| place_in_schema(index).unwrap_or(usize::MAX));
        charge.check_names(&own, common, schema, compiler);
        members.retain(|&index| charge.takes(&fields[index].spec));
        let custom_start = members.len();
        members.extend(overlay(&own.custom, &common.custom));
        members[custom_start..].sort_by_key(|&index| name(index));

        let with_role =
            |role| (members.iter().copied()).find(|&index| fields[index].spec.role == role);
        let quantity = with_role(Role::Quantity).map(|index| &fields[index]);
        let start = with_role(Role::Start).map(|index| &fields[index]);
        charge.check_average(quantity, compiler.mistakes);
        if compiler.stream.split.is_some() {
            charge.check_split(quantity, start, compiler.mistakes);
        }
        let specs = members.iter().map(|&index| (index, &fields[index].spec));
        let nest_under = schema.custom.as_ref().and_then(|rule| rule.nest_under);
        let outline = Outline::new(specs, custom_start, nest_under);
        compiler.slots.take_used();
        let of = (charge.aggregate_node.and_then(|node| node.get("of")))
            .and_then(|node| compiler.slots.at(node, true, compiler.mistakes));
        let counted = (of.as_ref()).map(|slot| (&*slot.name, compiler.slots.take_used()));
        let members_fields = members.iter().map(|&index| &fields[index]);
        self.charges.push(Charge {
            name: charge.name.map(String::from),
            scaling: quantity.map_or_else(|| schema.count_scaling(), |field| field.scaling.clone()),
            aggregate: charge.aggregate.cloned(),
            grouping: match charge.aggregate {
                Some(_) => grouping(members_fields, counted, computed),
                None => String::new(),
            },
        });
        self.charge_fields.push(ChargeFields {
            filter,
            of,
            ..ChargeFields::new(fields, &members, outline, schema)
        });
    }

    /// The vendor has one field of each name, whichever charge sends it.
    fn check_custom_kinds(&self, mistakes: &mut Mistakes) {
        let mut kinds = BTreeMap::new();
        let custom = (self.charge_fields.iter()).flat_map(|charge| charge.outline.custom_fields());
        for Field { spec, place, .. } in custom.map(|index| &self.fields[index]) {
            if *kinds.entry(&spec.name).or_insert(spec.kind) != spec.kind {
                let name = &spec.name;
                mistakes.add(
                    place,
                    format!("{name} has another `type` in an earlier charge"),
                );
            }
        }
    }

    /// A marker names one record, and a run's markers are all the user's or all ours.
    fn check_markers(&self, written: &[Written], mistakes: &mut Mistakes) {
        let markers = |charge: &ChargeFields| -> Vec<usize> {
            let is_marker = |index: &usize| self.fields[*index].spec.role == Role::Marker;
            charge.own.iter().copied().filter(is_marker).collect()
        };
        let all: Vec<_> = self.charge_fields.iter().map(markers).collect();
        let names = |markers: &[usize]| -> Vec<&str> {
            let names = markers.iter().map(|&index| &*self.fields[index].spec.name);
            names.collect()
        };
        for (index, (charge, own)) in written.iter().zip(&all).enumerate().skip(1) {
            let message = if names(own) != names(&all[0]) {
                "the marker's field must be mapped for every charge, or for none"
            } else if !own.is_empty() && all[..index].contains(own) {
                "this charge has the same marker as an earlier one; give each its own in its `map`, or map none"
            } else {
                continue;
            };
            mistakes.add(charge.settings.place(), message);
        }
    }

    /// Moves what all charges have in common out of their own lists.
    fn share(&mut self) {
        let [first, others @ ..] = &self.charge_fields[..] else {
            return;
        };
        let role = |index: usize| self.fields[index].spec.role;
        let is_common = |index: &usize| {
            !others.is_empty() && others.iter().all(|other| other.own.contains(index))
        };
        // Any field may be from a table that needs the start, which is first.
        if first.own.first().is_some_and(is_common) {
            let common = first.own.iter().copied().filter(is_common);
            self.shared = common
                .filter(|&index| role(index) != Role::Quantity)
                .collect();
        }
        for charge in &mut self.charge_fields {
            charge.own.retain(|index| !self.shared.contains(index));
        }
    }
}

impl<'a> Written<'a> {
    fn all(compiler: &Compiler<'a>) -> Vec<Written<'a>> {
        let stream = compiler.stream;
        let plain = Written {
            name: None,
            settings: &stream.settings,
            aggregate: stream.aggregate.as_ref(),
            aggregate_node: stream.settings.get("aggregate"),
        };
        if stream.charges.is_empty() {
            return vec![plain];
        }
        let charges = stream.charges.iter().map(|charge| {
            let own = charge.settings.get("aggregate");
            Written {
                name: Some(&charge.name),
                settings: &charge.settings,
                aggregate: own.map_or(plain.aggregate, |_| charge.aggregate.as_ref()),
                aggregate_node: own.or(plain.aggregate_node),
            }
        });
        charges.collect()
    }

    fn take(&self) -> Take {
        self.aggregate.map_or(Take::Sum, |aggregate| aggregate.take)
    }

    /// Whether its quantity is a count of values.
    fn counts(&self) -> bool {
        self.take() == Take::Distinct
    }

    /// An aggregate has a marker of its own, and a count needs no quantity.
    fn takes(&self, spec: &FieldSpec) -> bool {
        match spec.role {
            Role::Marker => self.aggregate.is_none(),
            Role::Quantity => !self.counts(),
            _ => true,
        }
    }

    fn check_names(&self, own: &Blocks, common: &Blocks, schema: &Schema, compiler: &mut Compiler) {
        let mistakes = &mut *compiler.mistakes;
        let maps = [
            self.settings.get("map"),
            compiler.stream.settings.get("map"),
        ];
        let is_missing = |name: &String| {
            let is_taken = |spec: &FieldSpec| spec.name == *name && self.takes(spec);
            schema.fields.iter().any(is_taken)
                && !own.named.contains(name)
                && !common.named.contains(name)
        };
        for group in needed(schema).filter(|group| group.iter().all(is_missing)) {
            let whose = match self.name {
                Some(name) => format!("the charge `{name}`"),
                None => "`map`".into(),
            };
            let names = group.join("` or `");
            mistakes.add(
                maps[0].map_or(self.settings.place(), Node::place),
                format!("{whose} lacks `{names}`, which the vendor requires"),
            );
        }
        for spec in
            (schema.fields.iter()).filter(|spec| spec.role == Role::Marker && !self.takes(spec))
        {
            for node in maps.iter().flatten().filter_map(|map| map.get(&spec.name)) {
                let message = format!(
                    "{} cannot be mapped under `aggregate`, as each sum gets its own; remove it",
                    spec.name
                );
                mistakes.add(node, message);
            }
        }
        if self.counts() {
            refuse_quantity(self.settings, schema, mistakes);
        }
    }

    fn check_average(&self, quantity: Option<&Field>, mistakes: &mut Mistakes) {
        if let Some(field) = quantity
            && self.take() == Take::Average
            && !field.scaling.rounds()
        {
            let name = &field.spec.name;
            let message =
                format!("an average may not end, so `take: average` needs `round` on {name}");
            mistakes.add(&field.place, message);
        }
    }

    fn check_split(
        &self,
        quantity: Option<&Field>,
        start: Option<&Field>,
        mistakes: &mut Mistakes,
    ) {
        // A peak or a count is the same whether a session is in one piece or in many.
        if let Some(field) = quantity.filter(|_| self.take() == Take::Sum)
            && !ENDS.iter().all(|end| field.uses.contains(end))
        {
            let message = format!(
                "{} would be billed whole for each piece; compute it in `fields` from both `split.from` and `split.to`, as with `seconds(FROM, TO)`",
                field.spec.name
            );
            mistakes.add(&field.place, message);
        }
        if let Some(field) = start.filter(|field| !field.uses.contains(&ENDS[0])) {
            let message = format!(
                "{} would not date each piece in its own period; map it from the field in `split.from`",
                field.spec.name
            );
            mistakes.add(&field.place, message);
        }
    }
}

/// For [`Charge::grouping`]. `counted` is the field in `of`, with the computed ones behind it.
fn grouping<'a>(
    members: impl Iterator<Item = &'a Field>,
    counted: Option<(&str, BTreeSet<usize>)>,
    computed: &[Definition],
) -> String {
    let (counted, mut uses) = counted.unwrap_or_default();
    let mut lines = BTreeSet::from([format!("of {}", counted.to_lowercase())]);
    for field in members {
        if !matches!(field.spec.role, Role::Quantity | Role::Start | Role::End) {
            lines.insert(format!("form {} {}", field.spec.name, field.written));
            uses.extend(&field.uses);
        }
    }
    lines.extend(
        uses.iter()
            .filter_map(|&index| computed[index].written.clone()),
    );
    let text = Vec::from_iter(lines).join("\n");
    format!("{:016x}", xxh3_64(text.as_bytes()))
}

/// Groups of the vendor's fields, of each of which a record needs one.
fn needed(schema: &Schema) -> impl Iterator<Item = &[String]> {
    let required = schema.fields.iter().filter(|spec| spec.required);
    (schema.one_of.iter().map(Vec::as_slice))
        .chain(required.map(|spec| std::slice::from_ref(&spec.name)))
}

fn refuse_quantity(settings: &Settings, schema: &Schema, mistakes: &mut Mistakes) {
    if let Some(spec) = schema.with_role(Role::Quantity)
        && let Some(node) = settings.get("map").and_then(|map| map.get(&spec.name))
    {
        let name = &spec.name;
        let message = format!("under `take: distinct` the count is the quantity; remove {name}");
        mistakes.add(node, message);
    }
}
