//! JSON in files and messages.

mod document;
mod envelopes;
mod hint;
mod input;
mod lines;
mod message;
mod object;
mod parents;

use document::Documents;
use envelopes::Envelopes;
pub(crate) use hint::records_within;
use input::Input;
use lines::Lines;
pub use message::message_records;
pub use object::JsonRecords;
pub(crate) use object::ObjectReader;
pub(crate) use parents::Parents;
pub use parents::{NAME_FIELD, PARENT_FIELD};

use crate::layout::Layout;
use crate::options::InputOptions;
use crate::path::Wanted;
use crate::record::{Opened, Rows};
use crate::refusal::Refusal;
use crate::text::Text;

pub(crate) fn open(
    text: Text,
    options: &InputOptions,
    wanted: &[Wanted],
) -> Result<Opened, Refusal> {
    let mut input = Input::new(text, wanted);
    let first = input.peek()?;
    let documents = |input, path| Documents::new(input, path, options.columns.clone(), wanted);
    let rows: Box<dyn Rows> = match (first, options.records.as_deref()) {
        (None, _) => return Ok(None),
        (_, Some(path)) => Box::new(documents(input, path)),
        (Some(b'['), None) => Box::new(Envelopes::new(documents(input, ""), wanted)),
        (_, None) => Box::new(Envelopes::new(Lines::new(input), wanted)),
    };
    Ok(Some((Layout::default(), rows)))
}
