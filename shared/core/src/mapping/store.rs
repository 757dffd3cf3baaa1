//! Reads the vendor's fields from a row into a mapped record.

use jiff::{SignedDuration, Timestamp};

use super::{
    Mapping,
    field::{Field, Typed},
    form::Scratch,
    mapped::Mapped,
    mark_signs::MarkSigns,
    schema::{Kind, Role},
    shortcut::{HourCache, Shortcut},
    source::{Row, Value},
};
use crate::{Fault, write_time};

/// Room for clocks and time zones that are off, but not for a wrong month or year.
const AHEAD_MAX: SignedDuration = SignedDuration::from_hours(48);

pub struct FieldStore<'a> {
    fields: &'a [Field],
    /// One for each field.
    shortcuts: Vec<Shortcut<'a>>,
    hours: HourCache,
    /// Of the texts that stay in the mapped record.
    pub constants_length: usize,
    earliest: Timestamp,
    latest: Timestamp,
    pub mapped: Mapped,
    /// Whether the current record is one of an aggregate, whose quantity is sent in its place.
    pub is_aggregated: bool,
    /// `None` where `input.decimal` leaves no doubt.
    pub mark_signs: Option<MarkSigns>,
    /// One for each field.
    scratch: Vec<Scratch>,
    pub text: String,
    bytes: Vec<u8>,
}

impl<'a> FieldStore<'a> {
    pub fn new(mapping: &'a Mapping, now: Timestamp) -> FieldStore<'a> {
        let mut mapped = Mapped::new(mapping);
        let shortcut = |field| Shortcut::of(field, &mapping.input, &mut mapped.texts);
        FieldStore {
            fields: &mapping.fields,
            shortcuts: mapping.fields.iter().map(shortcut).collect(),
            hours: HourCache::default(),
            constants_length: mapped.texts.len(),
            earliest: mapping
                .not_before
                .map_or(Timestamp::MIN, |not_before| not_before.at(now)),
            latest: now.checked_add(AHEAD_MAX).unwrap_or(Timestamp::MAX),
            mapped,
            is_aggregated: false,
            mark_signs: mapping.input.decimal.is_none().then(MarkSigns::default),
            scratch: mapping.fields.iter().map(|_| Scratch::default()).collect(),
            text: String::new(),
            bytes: Vec::new(),
        }
    }

    /// Whether usage can have happened then.
    #[inline]
    pub fn check_time(&self, time: Timestamp) -> Result<(), Fault> {
        if time > self.latest {
            Err(Fault::Record(format!("{time} is more than two days ahead")))
        } else if time < Timestamp::UNIX_EPOCH {
            Err(Fault::Record(format!("{time} is before 1970")))
        } else {
            Ok(())
        }
    }

    /// Reads the field at this place, and tells `fail` what is wrong with it.
    #[inline(always)]
    pub fn read(&mut self, index: usize, row: &Row, fail: impl FnOnce(Fault)) {
        if self.read_plainly(index, row).is_none()
            && let Err(fault) = self.read_generally(index, *row)
        {
            fail(fault);
        }
    }

    #[inline(always)]
    fn read_plainly(&mut self, index: usize, row: &Row) -> Option<()> {
        let field = &self.fields[index];
        let mapped = &mut self.mapped;
        match &self.shortcuts[index] {
            Shortcut::None => return None,
            Shortcut::Constant(span) => mapped.spans[index] = span.clone(),
            Shortcut::Text(slot) => {
                let text = row.plain_text(slot)?;
                field.plainly_takes(text).then_some(())?;
                let from = mapped.texts.len();
                mapped.texts.push_str(text);
                mapped.spans[index] = from..from + text.len();
            }
            Shortcut::Quantity(slot) => {
                let minds_points = MarkSigns::minds_points(self.mark_signs.as_ref());
                let raw = row
                    .plain_number(slot, minds_points)
                    .filter(|raw| raw.is_short())?;
                if !self.is_aggregated {
                    mapped.quantity = Some(field.scaling.send(raw).ok()?);
                }
                mapped.raw_quantity = Some(raw);
            }
            Shortcut::Time(slot) => {
                let time = self.hours.read(row.plain_text(slot)?, row.input.times());
                let time = time.filter(|time| self.earliest <= *time && *time <= self.latest)?;
                match field.spec.role {
                    Role::Start => mapped.start = Some(time),
                    _ => mapped.end = Some(time),
                }
            }
        }
        Some(())
    }

    #[inline(never)]
    fn read_generally(&mut self, index: usize, row: Row) -> Result<(), Fault> {
        let field = &self.fields[index];
        self.mapped.spans[index] = 0..0;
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
            (Typed::Text(text), _) => {
                mapped.texts.push_str(text);
                mapped.spans[index] = from..mapped.texts.len();
                field.check_text(text)?;
            }
            (Typed::Number(raw), Role::Quantity) => {
                field
                    .scaling
                    .read(raw)
                    .ok_or_else(|| Fault::Record(field.scaling.overflow(raw)))?;
                mapped.raw_quantity = Some(raw);
                if !self.is_aggregated {
                    mapped.quantity = Some(field.scaling.send(raw).map_err(Fault::Record)?);
                }
            }
            // An aggregate is rounded once, so each of its records must be exact.
            (Typed::Endless(number), Role::Quantity) if self.is_aggregated => {
                return Err(Fault::Record(number.why_no_decimal()));
            }
            (Typed::Endless(number), role) => {
                let (raw, sent) = field.scaling.send_endless(number).map_err(Fault::Record)?;
                if role == Role::Quantity {
                    mapped.raw_quantity = Some(raw);
                    mapped.quantity = Some(sent);
                } else {
                    sent.spell(|part| mapped.texts.push_str(part));
                }
            }
            (Typed::Time(time), Role::Start) => {
                mapped.start = Some(time);
                if time < self.earliest {
                    return Err(Fault::Record(format!(
                        "{time} is before `not_before` ({})",
                        self.earliest
                    )));
                }
                return self.check_time(time).map(|()| true);
            }
            (Typed::Time(time), Role::End) => {
                mapped.end = Some(time);
                return self.check_time(time).map(|()| true);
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
}
