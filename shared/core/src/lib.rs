//! Configuration, values, mapping and retry policy. Nothing here opens a socket or reads a clock.
//!
//! [`Config::load`] reads the shared settings. A vendor adds its [`Schema`], [`Mapping::compile`]
//! joins the two, and a [`Mapper`] turns each source row into [`Mapped`] records.

mod charge;
mod config;
#[cfg(test)]
mod editor_schema;
mod mapping;
mod measure;
mod period;
mod retry;
mod value;

pub use charge::{Aggregate, Charge, Take};
pub use config::{
    Config, Home,
    connection::Connection,
    input::Input,
    limits::MaxGrowth,
    location::{BucketPath, LogPlace, TableAddress, endpoint},
    meter::{ChargeSettings, Split},
    mistakes::{Mistake, Mistakes, Place, suggestion},
    node::{Entry, Node, Shape},
    settings::Settings,
    stream::{KeyKind, Late, OnError, Responses, Stream},
    tests::{Expected, Given, Test},
};
pub use mapping::{
    Mapping,
    expected::{FieldWatch, LackedField, SourceFields},
    mapped::Mapped,
    mapper::{Mapper, Verdict},
    schema::{CustomRule, FieldSpec, Kind, Role, Schema, TextCheck},
    split::Piece,
};
pub use measure::Measure;
pub use period::{Every, NotBefore, PeriodCache, Periods};
pub use retry::Retry;
pub use value::{
    Fault,
    decimal::{Decimal, DecimalError},
    exact::Exact,
    json::{write_json_text, write_time},
    key::{OtherSpellings, key_bytes, key_parts, push_record_part},
    number::{DecimalMark, read_number},
    quoted,
    scaling::{Digits, Rounding, Scaling},
    sum::Sum,
    time::{Moment, TimeReader},
};
