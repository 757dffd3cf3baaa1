//! Applies a mapping to one record after another, in buffers that it reuses.

use jiff::{SignedDuration, Timestamp};
use meterpost_formats::{Record, composed};

use super::{
    Mapping,
    field::{Field, Typed, check_id},
    form::Scratch,
    mapped::Mapped,
    mark_signs::MarkSigns,
    schema::{Kind, Role},
    source::{Row, Value},
    version,
};
use crate::{Fault, value::key::push_part, write_time};

/// Room for clocks and time zones that are off, but not for a wrong month or year.
const AHEAD_MAX: SignedDuration = SignedDuration::from_hours(48);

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

pub struct Mapper<'a> {
    mapping: &'a Mapping,
    earliest: Timestamp,
    latest: Timestamp,
    mapped: Mapped,
    /// One for each field.
    scratch: Vec<Scratch>,
    text: String,
    bytes: Vec<u8>,
    /// `None` where `input.decimal` leaves no doubt.
    mark_signs: Option<MarkSigns>,
}

impl<'a> Mapper<'a> {
    pub(super) fn new(mapping: &'a Mapping, now: Timestamp) -> Mapper<'a> {
        Mapper {
            mapping,
            earliest: mapping
                .not_before
                .map_or(Timestamp::MIN, |not_before| not_before.at(now)),
            latest: now.checked_add(AHEAD_MAX).unwrap_or(Timestamp::MAX),
            mapped: Mapped::new(&mapping.outline),
            scratch: mapping.fields.iter().map(|_| Scratch::default()).collect(),
            text: String::new(),
            bytes: Vec::new(),
            mark_signs: mapping.input.decimal.is_none().then(MarkSigns::default),
        }
    }

    pub fn mapped(&self) -> &Mapped {
        &self.mapped
    }

    /// `record` is read with [`Mapping::wanted`].
    pub fn apply(&mut self, record: &Record) -> Verdict {
        let verdict = self.judge(record);
        if let Some(signs) = &mut self.mark_signs
            && !matches!(verdict, Verdict::Refused(_))
        {
            signs.note_record(record);
            if let Some(doubt) = signs.doubt() {
                return Verdict::Refused(doubt);
            }
        }
        verdict
    }

    fn judge(&mut self, record: &Record) -> Verdict {
        self.mapped.clear();
        // Its cells may be in the wrong columns, so none of them is counted.
        if let Some(fault) = record.fault() {
            return Verdict::Rejected(fault.into());
        }
        let mapping = self.mapping;
        let row = Row {
            record,
            input: &mapping.input,
        };
        let mut faults = Faults::default();
        match mapping.filter.keeps(row, &mut self.text) {
            Ok(true) => {}
            Ok(false) => return self.filtered(row),
            Err(fault) => faults.note(fault),
        }
        if let Err(fault) = self.read_key(row) {
            faults.note(fault);
        }
        for &index in &mapping.order {
            if let Err(fault) = self.read_field(index, row) {
                faults.note(fault);
            }
        }
        if faults.0.is_none()
            && let Err(fault) = self.check_whole(row)
        {
            faults.note(fault);
        }
        match faults.0 {
            None => Verdict::Mapped,
            Some(Fault::Record(why)) => Verdict::Rejected(why),
            Some(Fault::Source(why)) => Verdict::Refused(why),
        }
    }

    /// Reads what a receipt counts. What is wrong with such a record does not matter, unless its
    /// quantity shows that the quantities of the others are misread.
    fn filtered(&mut self, row: Row) -> Verdict {
        let _ = self.read_key(row);
        for &index in &self.mapping.order {
            let role = self.mapping.fields[index].spec.role;
            if role != Role::Other
                && let Err(Fault::Source(why)) = self.read_field(index, row)
                && role == Role::Quantity
            {
                return Verdict::Refused(why);
            }
        }
        Verdict::Filtered
    }

    fn read_key(&mut self, row: Row) -> Result<(), Fault> {
        let key = &mut self.mapped.key;
        let read = self.mapping.key.iter().try_for_each(|slot| {
            let value = row
                .require(slot)
                .map_err(|fault| fault.reword(|why| format!("the key field {why}")))?;
            if let Value::Text(text) | Value::Plain(text) = value {
                check_id(text).map_err(|fault| {
                    fault.reword(|why| format!("the key field `{}`: {why}", slot.name))
                })?;
            }
            value.push_key(key);
            Ok(())
        });
        read.inspect_err(|_| key.clear())
    }

    #[inline(always)]
    fn read_field(&mut self, index: usize, row: Row) -> Result<(), Fault> {
        let field = &self.mapping.fields[index];
        match self.store(field, index, row) {
            Ok(false) if field.spec.required => Err(Fault::Record(format!(
                "{} needs a value, and {}",
                field.spec.name,
                field.form.why_absent(row)
            ))),
            Ok(_) => Ok(()),
            Err(fault) => Err(field.blame(fault)),
        }
    }

    /// Whether the field has a value.
    #[inline(always)]
    fn store(&mut self, field: &Field, index: usize, row: Row) -> Result<bool, Fault> {
        let mapped = &mut self.mapped;
        let Some(value) = field
            .form
            .value(row, mapped.start, &mut self.scratch[index])?
        else {
            return Ok(false);
        };
        if let (Some(signs), Kind::Decimal(_), Value::Text(text)) =
            (&mut self.mark_signs, &field.spec.kind, value)
        {
            signs.note_number(text, row.record);
        }
        let from = mapped.texts.len();
        match (
            field.typed(value, row.input, &mut self.text)?,
            field.spec.role,
        ) {
            (Typed::Text(text), role) => {
                mapped.texts.push_str(text);
                mapped.spans[index] = from..mapped.texts.len();
                if matches!(role, Role::Account | Role::Identity | Role::Unit) {
                    push_part(field.spec.name.as_bytes(), &mut mapped.identity);
                    push_part(composed(text).as_bytes(), &mut mapped.identity);
                }
                field.check_text(text)?;
            }
            (Typed::Number(raw), Role::Quantity) => {
                field
                    .scaling
                    .read(raw)
                    .ok_or_else(|| Fault::Record(field.scaling.overflow(raw)))?;
                mapped.raw_quantity = Some(raw);
                if !self.mapping.is_summed {
                    mapped.quantity = Some(field.scaling.send(raw).map_err(Fault::Record)?);
                }
            }
            (Typed::Time(time), role @ (Role::Start | Role::End)) => {
                *(if role == Role::Start {
                    &mut mapped.start
                } else {
                    &mut mapped.end
                }) = Some(time);
                if time > self.latest {
                    return Err(Fault::Record(format!("{time} is more than two days ahead")));
                } else if role == Role::Start && time < self.earliest {
                    return Err(Fault::Record(format!(
                        "{time} is before `not_before` ({})",
                        self.earliest
                    )));
                } else if time < Timestamp::UNIX_EPOCH {
                    return Err(Fault::Record(format!("{time} is before 1970")));
                }
            }
            (Typed::Number(raw), _) => field
                .scaling
                .send(raw)
                .map_err(Fault::Record)?
                .spell(|part| mapped.texts.push_str(part)),
            (Typed::Time(time), _) => {
                self.bytes.clear();
                write_time(time, &mut self.bytes);
                mapped
                    .texts
                    .extend(self.bytes.iter().copied().map(char::from));
            }
            (Typed::Boolean(truth), _) => {
                mapped.texts.push_str(if truth { "true" } else { "false" })
            }
        }
        mapped.spans[index] = from..mapped.texts.len();
        Ok(true)
    }

    /// The rules that span fields.
    fn check_whole(&mut self, row: Row) -> Result<(), Fault> {
        let Mapping { fields, one_of, .. } = self.mapping;
        if let Some(group) = one_of.iter().find(|group| {
            group
                .iter()
                .all(|&index| self.mapped.spans[index].is_empty())
        }) {
            let (names, reasons): (Vec<_>, Vec<_>) = group
                .iter()
                .map(|&index| {
                    (
                        fields[index].spec.name.as_str(),
                        fields[index].form.why_absent(row),
                    )
                })
                .unzip();
            return Err(Fault::Record(format!(
                "{} needs a value, and {}",
                names.join(" or "),
                reasons.join(" and ")
            )));
        }
        if let (Some(start), Some(end)) = (self.mapped.start, self.mapped.end)
            && end < start
            && let Some(field) = fields.iter().find(|field| field.spec.role == Role::End)
        {
            return Err(field.blame(Fault::Record(format!(
                "the end {end} is before the start {start}"
            ))));
        }
        if let Some(slot) = &self.mapping.version {
            let version = row
                .require(slot)
                .and_then(|value| version::encode(value, row.input));
            self.mapped.version = Some(version.map_err(|fault| {
                fault.reword(|why| format!("`version` (from `{}`): {why}", slot.name))
            })?);
        }
        Ok(())
    }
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
