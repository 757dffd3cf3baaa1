//! Applies a mapping to one row after another, in buffers that it reuses.
//!
//! A row gives a record for each of its pieces and each charge, whatever becomes of them.

use std::ops::{Range, RangeInclusive};

use jiff::Timestamp;
use meterpost_formats::Record;

use super::{
    Mapping,
    charges::ChargeFields,
    computed::{Computed, compute},
    field::check_id,
    mapped::Mapped,
    schema::Role,
    source::{Row, Slot, Value},
    split::{ENDS, Piece},
    store::FieldStore,
    version,
};
use crate::{
    Fault,
    period::PeriodCache,
    value::{
        key::{push_key_text, push_record_part},
        number::is_rounded_id,
    },
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Mapped,
    /// Left out by `where`.
    Filtered,
    /// The reason names the field and the value. The caller adds the line.
    Rejected(String),
    /// Nothing of this source may be sent, as other records could be misread without a sign.
    Refused(String),
}

impl Verdict {
    #[cold]
    fn of(fault: &Fault) -> Verdict {
        match fault.clone() {
            Fault::Record(why) => Verdict::Rejected(why),
            Fault::Source(why) => Verdict::Refused(why),
        }
    }
}

pub struct Mapper<'a> {
    mapping: &'a Mapping,
    store: FieldStore<'a>,
    computed: Vec<Computed<'a>>,
    /// For each charge that is aggregated.
    periods: Vec<Option<PeriodCache<'a>>>,
    /// The row's. Without any it is mapped whole.
    pieces: Vec<Piece>,
    is_left_out: bool,
    split_fault: Option<Fault>,
    key_fault: Option<Fault>,
    charges: Range<usize>,
    /// Of the next record.
    next_piece: usize,
    next_charge: usize,
    common: Common,
}

/// What holds for each charge of the current piece.
#[derive(Default)]
struct Common {
    is_filtered: bool,
    faults: Faults,
    /// What the shared fields have left in the mapped record.
    text_length: usize,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
}

impl<'a> Mapper<'a> {
    pub(super) fn new(mapping: &'a Mapping, now: Timestamp) -> Mapper<'a> {
        let aggregates = mapping
            .charges
            .iter()
            .map(|charge| charge.aggregate.as_ref());
        let store = FieldStore::new(mapping, now);
        Mapper {
            mapping,
            computed: mapping.computed.iter().map(Computed::new).collect(),
            periods: aggregates
                .map(|aggregate| Some(PeriodCache::new(&aggregate?.periods)))
                .collect(),
            pieces: Vec::new(),
            is_left_out: false,
            split_fault: None,
            key_fault: None,
            charges: 0..0,
            next_piece: usize::MAX,
            next_charge: 0,
            common: Common {
                text_length: store.constants_length,
                ..Common::default()
            },
            store,
        }
    }

    /// The record that `next` gave last.
    #[inline]
    pub fn mapped(&self) -> &Mapped {
        &self.store.mapped
    }

    /// Starts on a row, which is read with [`Mapping::wanted`].
    pub fn begin(&mut self, record: &Record) {
        let mapping = self.mapping;
        self.charges = 0..mapping.charges.len();
        self.next_charge = 0;
        self.next_piece = 0;
        self.pieces.clear();
        self.store.mapped.key.clear();
        self.is_left_out = false;
        self.split_fault = None;
        if let Some(signs) = &mut self.store.mark_signs {
            signs.note_record(record);
        }
        if record.fault().is_some() {
            return;
        }
        // Under `split` each piece has its own, and only the key looks at the whole row.
        let is_split = mapping.splitter.is_some();
        let needed = match is_split && mapping.key_definitions.is_empty() {
            true => ENDS.len(),
            false => self.computed.len(),
        };
        if needed > 0 {
            self.compute(0..needed, record);
        }
        let row = self.mapping.row(record, &self.computed);
        let keyed = Row {
            record: record.as_keyed(),
            ..row
        };
        let key = &mut self.store.mapped.key;
        self.key_fault = None;
        for slot in &mapping.key {
            if let Some(text) = keyed.plain_text(slot).filter(|text| !is_rounded_id(text)) {
                push_key_text(text, key);
            } else if let Err(fault) =
                read_id(slot, "the key field", keyed).map(|id| id.push_key(key))
            {
                key.clear();
                self.key_fault = Some(fault);
                break;
            }
        }
        if let Some(splitter) = &mapping.splitter
            && let Err(fault) =
                splitter.cut(row, |time| self.store.check_time(time), &mut self.pieces)
        {
            let fault = fault.reword(|why| format!("`split`: {why}"));
            ENDS.iter().for_each(|&end| self.computed[end].fail(&fault));
            self.split_fault = Some(fault);
        }
    }

    /// After `begin`, leaves out the row's other charges, and its pieces in other periods. If it has
    /// none in these, it gives an empty piece, which is filtered.
    pub fn narrow(&mut self, charge: Option<usize>, periods: RangeInclusive<Timestamp>) {
        if let Some(charge) = charge {
            self.charges = charge..charge + 1;
            self.next_charge = charge;
        }
        let Some(&first) = self.pieces.first() else {
            return;
        };
        self.pieces.retain(|piece| periods.contains(&piece.period));
        if self.pieces.is_empty() {
            self.is_left_out = true;
            self.pieces.push(Piece {
                to: first.from,
                ..first
            });
        }
    }

    /// Those that the row's records will have.
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// Maps the next record of the row that `begin` was given.
    #[inline]
    pub fn next(&mut self, record: &Record) -> Option<Verdict> {
        (self.next_piece < self.pieces.len().max(1)).then(|| self.step(record))
    }

    fn step(&mut self, record: &Record) -> Verdict {
        let charge = self.next_charge;
        if charge == self.charges.start {
            self.enter_piece(record);
        }
        self.next_charge += 1;
        if self.next_charge == self.charges.end {
            self.next_charge = self.charges.start;
            self.next_piece += 1;
        }
        let verdict = self.judge(charge, record);
        if !matches!(verdict, Verdict::Refused(_))
            && let Some(doubt) = self
                .store
                .mark_signs
                .as_ref()
                .and_then(|signs| signs.doubt())
        {
            return Verdict::Refused(doubt);
        }
        verdict
    }

    #[inline(never)]
    fn compute(&mut self, places: Range<usize>, record: &Record) {
        let signs = self.store.mark_signs.as_mut();
        compute(
            &mut self.computed,
            places,
            record,
            &self.mapping.input,
            signs,
        );
    }

    #[inline(always)]
    fn enter_piece(&mut self, record: &Record) {
        let mapping = self.mapping;
        self.common.is_filtered = false;
        self.common.faults.0 = None;
        if mapping.splitter.is_some() {
            self.enter_split_piece(record);
        }
        // Its cells may be in the wrong columns, so none of them is counted.
        if record.fault().is_some() {
            self.common.start = None;
            self.common.end = None;
            return self.store.mapped.spans.fill(0..0);
        }
        let row = mapping.row(record, &self.computed);
        let common = &mut self.common;
        match mapping.filter.keeps(&row, &mut self.store.text) {
            Ok(keeps) => common.is_filtered = !keeps,
            Err(fault) => common.faults.note(fault),
        }
        if let Some(fault) = &self.key_fault {
            common.faults.note(fault.clone());
        }
        if !mapping.shared.is_empty() {
            self.store
                .mapped
                .reset(self.store.constants_length, None, None);
            for &index in &mapping.shared {
                self.store
                    .read(index, &row, |fault| common.faults.note(fault));
            }
            let mapped = &self.store.mapped;
            common.text_length = mapped.texts.len();
            common.start = mapped.start;
            common.end = mapped.end;
        }
    }

    fn enter_split_piece(&mut self, record: &Record) {
        let piece = self.pieces.get(self.next_piece).copied();
        self.store.mapped.piece = piece;
        if let Some(piece) = piece {
            self.computed[ENDS[0]].set_time(piece.from);
            self.computed[ENDS[1]].set_time(piece.to);
        }
        self.compute(ENDS.len()..self.computed.len(), record);
    }

    #[inline(always)]
    fn judge(&mut self, number: usize, record: &Record) -> Verdict {
        let mapping = self.mapping;
        let charge = &mapping.charge_fields[number];
        let Self { store, common, .. } = self;
        store.is_aggregated = self.periods[number].is_some();
        let mapped = &mut store.mapped;
        mapped.reset(common.text_length, common.start, common.end);
        mapped.charge = number;
        if let Some(piece) = &mapped.piece {
            mapped.piece_part.clear();
            let name = mapping.charges[number].name.as_deref();
            push_record_part(name, Some(piece.period), &mut mapped.piece_part);
        }
        if let Some(fault) = record.fault() {
            return match record.is_framing() {
                true => Verdict::Filtered,
                false => Verdict::Rejected(fault.into()),
            };
        }
        let row = mapping.row(record, &self.computed);
        if common.is_filtered || self.is_left_out {
            return filtered(mapping, charge, row, store);
        }
        let mut faults = Faults::default();
        if let Some(fault) = &common.faults.0 {
            faults.note(fault.clone());
        }
        match charge.filter.keeps(&row, &mut store.text) {
            Ok(true) => {}
            Ok(false) => return filtered(mapping, charge, row, store),
            Err(fault) => faults.note(fault),
        }
        for &index in &charge.own {
            store.read(index, &row, |fault| faults.note(fault));
        }
        let mapped = &mut store.mapped;
        if let Some(slot) = &charge.of
            && let Err(fault) = read_id(slot, "the `of` field", row)
                .map(|id| id.without_float_ending().push_key(&mut mapped.of))
        {
            faults.note(fault);
        }
        // Whatever is computed from a session's ends would only repeat this.
        if let Some(fault) = self.split_fault.as_ref().or(faults.0.as_ref()) {
            return Verdict::of(fault);
        }
        if let Err(fault) = check_whole(mapping, charge, &row, mapped) {
            return Verdict::of(&fault);
        }
        if let (Some(periods), Some(start)) = (&mut self.periods[number], mapped.start) {
            mapped.period = Some(periods.start(start));
        }
        Verdict::Mapped
    }
}

impl Mapping {
    #[inline]
    fn row<'a>(&'a self, record: &'a Record, computed: &'a [Computed]) -> Row<'a> {
        Row {
            computed,
            ..Row::new(record, &self.input)
        }
    }
}

/// Reads what a receipt counts. What is wrong with such a record does not matter, unless its
/// quantity shows that the quantities of the others are misread.
#[inline(never)]
fn filtered(mapping: &Mapping, charge: &ChargeFields, row: Row, store: &mut FieldStore) -> Verdict {
    let mut verdict = Verdict::Filtered;
    for &index in &charge.own {
        let role = mapping.fields[index].spec.role;
        if role == Role::Other {
            store.mapped.spans[index] = 0..0;
            continue;
        }
        store.read(index, &row, |fault| {
            if let (Fault::Source(why), Role::Quantity) = (fault, role) {
                verdict = Verdict::Refused(why);
            }
        });
    }
    verdict
}

/// A value by which records are told apart.
#[inline(never)]
fn read_id<'a>(slot: &Slot, what: &str, row: Row<'a>) -> Result<Value<'a>, Fault> {
    let value = row
        .require(slot)
        .map_err(|fault| fault.reword(|why| format!("{what} {why}")))?;
    let checked = match value {
        Value::Text(text) | Value::Plain(text) => check_id(text),
        other => other.exact().map(drop),
    };
    checked.map_err(|fault| fault.reword(|why| format!("{what} `{}`: {why}", slot.name)))?;
    Ok(value)
}

/// The rules that span fields.
#[inline(always)]
fn check_whole(
    mapping: &Mapping,
    charge: &ChargeFields,
    row: &Row,
    mapped: &mut Mapped,
) -> Result<(), Fault> {
    let is_empty = |group: &&Vec<usize>| group.iter().all(|&index| mapped.spans[index].is_empty());
    if let Some(group) = charge.one_of.iter().find(is_empty) {
        let (names, reasons): (Vec<_>, Vec<_>) = group
            .iter()
            .map(|&index| &mapping.fields[index])
            .map(|field| (field.spec.name.as_str(), field.form.why_absent(*row)))
            .unzip();
        return Err(Fault::Record(format!(
            "{} needs a value, and {}",
            names.join(" or "),
            reasons.join(" and ")
        )));
    }
    if let (Some(start), Some(end), Some(index)) = (mapped.start, mapped.end, charge.end)
        && end < start
    {
        return Err(mapping.fields[index].blame(Fault::Record(format!(
            "the end {end} is before the start {start}"
        ))));
    }
    if let Some(slot) = &mapping.version {
        let version = row
            .require(slot)
            .and_then(|value| version::encode(value.exact()?, row.input));
        mapped.version = Some(version.map_err(|fault| {
            fault.reword(|why| format!("`version` (from `{}`): {why}", slot.name))
        })?);
    }
    Ok(())
}

/// A record's faults. All are told at once, so that one round of fixing is enough.
#[derive(Default)]
struct Faults(Option<Fault>);

impl Faults {
    #[cold]
    fn note(&mut self, fault: Fault) {
        self.0 = Some(match (self.0.take(), fault) {
            (Some(Fault::Record(first)), Fault::Record(next)) => {
                Fault::Record(format!("{first}. {next}"))
            }
            (Some(first @ Fault::Source(_)), _) => first,
            (_, fault) => fault,
        });
    }
}
