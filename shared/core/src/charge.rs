//! What a stream bills: its charges, and how each is aggregated. Runs store these.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Periods, Scaling};

/// One of the records that each row gives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Charge {
    /// A stream without `charges` has one charge, with no name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Of its quantity.
    pub scaling: Scaling,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aggregate: Option<Aggregate>,
    /// With `aggregate`: a hash of the forms that decide which aggregate a record joins, and what
    /// it counts there. Periods and the contents of tables play no part.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub grouping: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aggregate {
    pub periods: Periods,
    pub take: Take,
    /// The field whose values [`Take::Distinct`] counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub of: Option<String>,
    /// How long after its period's end an aggregate is due. `None`: at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Take {
    #[default]
    Sum,
    Min,
    Max,
    Average,
    Last,
    Distinct,
}

impl Take {
    pub const ALL: [Take; 6] = [
        Take::Sum,
        Take::Min,
        Take::Max,
        Take::Average,
        Take::Last,
        Take::Distinct,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Take::Sum => "sum",
            Take::Min => "min",
            Take::Max => "max",
            Take::Average => "average",
            Take::Last => "last",
            Take::Distinct => "distinct",
        }
    }

    /// Whether more usage can lower the value.
    pub fn can_fall(self) -> bool {
        matches!(self, Take::Min | Take::Last | Take::Average)
    }
}
