//! The real binary against a simulator on loopback.

mod aggregates;
mod before_shipping;
mod bench;
mod catalog;
mod charges;
mod conflicts;
mod corrections;
mod crashes;
mod damage;
mod delivery;
mod destination;
mod exports;
mod holds;
mod mishaps;
mod moves;
mod operate;
mod operate_accrued;
mod operate_books;
mod operate_close;
mod operate_replay;
mod operate_report;
mod operate_resolve;
mod operate_sheets;
mod operate_trace;
mod output;
mod queries;
mod read_only;
mod receipts;
mod repeats;
mod retries;
mod source_fields;
mod start;
mod status;
mod tables;

mod volume;
