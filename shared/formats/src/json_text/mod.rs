//! JSON as text. Values stay slices of their source, so numbers keep every digit.

mod follow;
mod value;
mod write;

pub(crate) use follow::{OWN_TEXT, Reached, TWICE, follow, is_selected, reach};
pub(crate) use value::{
    Member, cause, depth, for_each_member, items, offset_of, scan, whole_value,
};
pub use value::{MemberTexts, members_of, text_of};
pub use write::{ObjectWriter, write_text};
pub(crate) use write::{write, write_cell};
