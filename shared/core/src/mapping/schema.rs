//! A vendor's fields, as data.

use crate::{Digits, Node, Scaling};

/// A vendor's own rule for a text. The error ends the sentence "FIELD: `value` …".
pub type TextCheck = fn(&str) -> Result<(), String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text { max_chars: Option<usize> },
    Decimal(Digits),
    Time,
    Boolean,
}

/// What a field means to the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Quantity,
    Start,
    End,
    Unit,
    Account,
    /// A subscription, charge or tag: a repeat with another one is a conflict.
    Identity,
    Marker,
    Other,
}

#[derive(Clone, Debug)]
pub struct FieldSpec {
    pub name: String,
    pub kind: Kind,
    pub required: bool,
    pub role: Role,
    pub check: Option<TextCheck>,
}

impl FieldSpec {
    /// An optional field without a role.
    pub fn new(name: impl Into<String>, kind: Kind) -> FieldSpec {
        FieldSpec {
            name: name.into(),
            kind,
            required: false,
            role: Role::Other,
            check: None,
        }
    }

    pub fn text(name: impl Into<String>) -> FieldSpec {
        FieldSpec::new(name, Kind::Text { max_chars: None })
    }

    pub fn decimal(name: impl Into<String>, digits: Digits) -> FieldSpec {
        FieldSpec::new(name, Kind::Decimal(digits))
    }

    pub fn time(name: impl Into<String>) -> FieldSpec {
        FieldSpec::new(name, Kind::Time)
    }

    pub fn boolean(name: impl Into<String>) -> FieldSpec {
        FieldSpec::new(name, Kind::Boolean)
    }

    /// Makes this a text of limited length.
    pub fn max_chars(self, limit: usize) -> FieldSpec {
        FieldSpec {
            kind: Kind::Text {
                max_chars: Some(limit),
            },
            ..self
        }
    }

    pub fn required(self) -> FieldSpec {
        FieldSpec {
            required: true,
            ..self
        }
    }

    pub fn role(self, role: Role) -> FieldSpec {
        FieldSpec { role, ..self }
    }

    pub fn check(self, check: TextCheck) -> FieldSpec {
        FieldSpec {
            check: Some(check),
            ..self
        }
    }
}

/// How a vendor takes `custom` fields.
#[derive(Clone, Debug, Default)]
pub struct CustomRule {
    /// Added to each name that does not end in it.
    pub suffix: &'static str,
    /// The member whose object holds the custom fields, if they are not at the top.
    pub nest_under: Option<&'static str>,
    /// The rule for each text value.
    pub check: Option<TextCheck>,
}

#[derive(Clone, Debug, Default)]
pub struct Schema {
    pub fields: Vec<FieldSpec>,
    /// Groups of fields of which a record needs at least one.
    pub one_of: Vec<Vec<String>>,
    /// Without a rule, `custom` is a mistake.
    pub custom: Option<CustomRule>,
    /// With no `map`, source fields that carry the vendor's names are sent.
    pub pass_through: bool,
    /// Forms that the vendor found in its own settings.
    pub extra: Vec<(FieldSpec, Node)>,
}

impl Schema {
    pub(crate) fn with_role(&self, role: Role) -> Option<&FieldSpec> {
        self.fields.iter().find(|spec| spec.role == role)
    }

    /// For a quantity that has no form.
    pub(crate) fn count_scaling(&self) -> Scaling {
        let quantity = self.with_role(Role::Quantity);
        quantity.map_or_else(Scaling::default, |spec| Scaling::of_kind(spec.kind))
    }

    pub(crate) fn has(&self, role: Role) -> bool {
        self.with_role(role).is_some()
    }
}
