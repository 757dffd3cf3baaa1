//! Streams the records out of JSON documents: a top-level array, or a path into a larger value.

use super::envelopes::ObjectRows;
use super::input::{Input, invalid};
use super::object::ObjectReader;
use super::parents::{NAME_FIELD, Parents};
use crate::json_text::{ObjectWriter, is_selected, items, text_of, write_text};
use crate::limits::check_nesting;
use crate::path::{self, Found, ListStep, Wanted};
use crate::record::{Record, Rows};
use crate::refusal::{Refusal, listed};

/// Enough names to show what a document has where the path was not found.
const NAMES_KEPT: usize = 20;

pub(super) struct Documents {
    input: Input,
    path: String,
    /// The names of the values in a row that is a list.
    columns: Option<Vec<String>>,
    /// The objects and arrays that are open, outermost first.
    open: Vec<Container>,
    /// How many of them are objects.
    open_objects: usize,
    /// The name of the member whose value comes next.
    name: String,
    parents: Parents,
    names_passed: Vec<String>,
}

struct Container {
    closing: u8,
    role: Role,
    /// That of the member which it is, or is an item of.
    name: String,
    items: usize,
    /// How many of its members or items have the path.
    finds: usize,
    /// Its members that are wanted as `_parent` fields, as JSON, each behind a comma.
    kept: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Holds no records. It is still parsed, so that damage anywhere refuses the file.
    Aside,
    /// A `_parent` field.
    Kept,
    /// This many bytes of the path lead here.
    OnPath(usize),
    List,
    Record,
}

impl ObjectRows for Documents {
    fn objects(&self) -> &ObjectReader {
        &self.input.objects
    }
}

impl Rows for Documents {
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        loop {
            if self.parents.is_wanted() && self.parents.release(&mut self.input.objects, record)? {
                return Ok(true);
            }
            if self.open.is_empty() && self.input.peek()?.is_none() {
                return Ok(false);
            }
            let Some(mut role) = self.next_value()? else {
                continue;
            };
            let first = self.peek_inside()?;
            let is_found = role == Role::OnPath(self.path.len());
            if is_found {
                role = self.role_at_end(first)?;
            }
            match (role, first) {
                (Role::Record, _) => {
                    let is_read = self.take_record(record)?;
                    self.end_value(is_found)?;
                    if is_read {
                        return Ok(true);
                    }
                }
                (Role::Kept, _) => self.keep_value()?,
                (_, b'{' | b'[') => self.enter(role, first)?,
                _ => {
                    let len = self.input.measure_valid()?;
                    self.input.text.advance(len);
                    self.end_value(is_found)?;
                }
            }
        }
    }
}

impl Documents {
    pub fn new(input: Input, path: &str, columns: Option<Vec<String>>, wanted: &[Wanted]) -> Self {
        let path = path.trim_end_matches("[*]").trim_end_matches("[]");
        Self {
            input,
            path: path::after_name(path, "$")
                .map_or(path, path::next_name)
                .to_owned(),
            columns,
            open: Vec::new(),
            open_objects: 0,
            name: String::new(),
            parents: Parents::new(wanted, false),
            names_passed: Vec::new(),
        }
    }

    /// The role of a value that the whole path leads to.
    fn role_at_end(&mut self, first: u8) -> Result<Role, Refusal> {
        Ok(match first {
            b'[' if self.columns.is_some() && !b"{[]".contains(&self.input.peek_second()?) => {
                Role::Record
            }
            b'[' => Role::List,
            b'{' => Role::Record,
            b'n' => Role::Aside,
            _ if self.path.is_empty() => return Err(self.unexpected("an array")),
            _ => return Err(self.wrong_path("is neither an array nor an object")),
        })
    }

    /// False if the record must wait for the fields around it.
    #[inline]
    fn take_record(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        let len = self.input.measure_valid()?;
        let line = self.input.text.line();
        let raw = &self.input.text.rest()[..len];
        let row = (self.columns.as_ref()).and_then(|columns| row_as_object(raw, columns));
        if self.parents.is_wanted() {
            let json = row.as_deref().unwrap_or(raw);
            let name = name_within(&self.open, &self.name);
            self.parents.hold(self.open_objects, line, name, json)?;
        } else if let Some(json) = row {
            self.input.objects.read(&json, line, record)?;
        } else {
            return self.input.take_record(len, record).map(|()| true);
        }
        self.input.text.advance(len);
        Ok(!self.parents.is_wanted())
    }

    fn keep_value(&mut self) -> Result<(), Refusal> {
        let len = self.input.measure_valid()?;
        self.input.check_depth(len, self.open.len())?;
        if let Some(Container { kept, .. }) = self.open.last_mut() {
            begin_member(&self.name, kept);
            kept.extend_from_slice(&self.input.text.rest().as_bytes()[..len]);
            Parents::check_size(kept.len())?;
        }
        self.input.text.advance(len);
        Ok(())
    }

    fn enter(&mut self, role: Role, opening: u8) -> Result<(), Refusal> {
        let is_named = role != Role::Aside && self.parents.is_wanted();
        self.open.push(Container {
            closing: if opening == b'{' { b'}' } else { b']' },
            role,
            name: if is_named {
                name_within(&self.open, &self.name).to_owned()
            } else {
                String::new()
            },
            items: 0,
            finds: 0,
            kept: Vec::new(),
        });
        self.open_objects += usize::from(opening == b'{');
        self.input.text.advance_lines(1, 0);
        check_nesting(self.open.len())
    }

    fn leave(&mut self) -> Result<(), Refusal> {
        self.input.text.advance_lines(1, 0);
        let Some(mut container) = self.open.pop() else {
            return Ok(());
        };
        if container.closing == b'}' {
            self.open_objects -= 1;
            if self.parents.awaits(self.open_objects) {
                let kept = &mut container.kept;
                if !container.name.is_empty() && self.parents.wants(NAME_FIELD) {
                    begin_member(NAME_FIELD, kept);
                    write_text(&container.name, kept);
                }
                let json = [b"{", kept.get(1..).unwrap_or_default(), b"}"].concat();
                self.parents.end(self.open_objects, &json)?;
            }
        }
        let is_found = match container.role {
            Role::OnPath(used) if container.finds == 0 => {
                // A list with nothing to pass through has no records, and shows no mistake.
                match (container.closing, path::split_list_step(&self.path[used..])) {
                    (b'}', _) => container.items == 0 && self.takes_any_name(used),
                    (_, Some((ListStep::Index(_), _))) => false,
                    _ => container.items == 0,
                }
            }
            role => role != Role::Aside,
        };
        self.end_value(is_found)
    }

    /// Moves past punctuation and a name to the next value, and says what that value is.
    /// `None` where an object or an array ends in its place.
    #[inline]
    fn next_value(&mut self) -> Result<Option<Role>, Refusal> {
        let Some(container) = self.open.last_mut() else {
            self.name.clear();
            return Ok(Some(Role::OnPath(0)));
        };
        let Container {
            closing,
            role,
            items: index,
            ..
        } = *container;
        if self.peek_inside()? == closing {
            return self.leave().map(|()| None);
        }
        if index > 0 {
            self.expect(b',', "a comma")?;
        }
        if let Some(container) = self.open.last_mut() {
            container.items += 1;
        }
        match role {
            Role::List => Ok(Role::Record),
            _ if closing == b'}' => self.member_role(role),
            Role::OnPath(used) => self.item_role(used, index),
            _ => Ok(Role::Aside),
        }
        .map(Some)
    }

    fn item_role(&mut self, used: usize, index: usize) -> Result<Role, Refusal> {
        let is_having = matches!(
            path::split_list_step(&self.path[used..]),
            Some((ListStep::Having { .. }, _))
        );
        let mut len = 0;
        if is_having {
            self.peek_inside()?;
            len = self.input.measure_valid()?;
            self.input.check_depth(len, self.open.len())?;
        }
        Ok(match path::split_list_step(&self.path[used..]) {
            None => Role::OnPath(used),
            Some((step, rest)) if is_selected(step, index, &self.input.text.rest()[..len]) => {
                Role::OnPath(self.path.len() - rest.len())
            }
            Some(_) => Role::Aside,
        })
    }

    fn member_role(&mut self, parent: Role) -> Result<Role, Refusal> {
        if self.peek_inside()? != b'"' {
            return Err(self.unexpected("a member's name"));
        }
        let len = self.input.measure_valid()?;
        let mut role = Role::Aside;
        if let Role::OnPath(used) = parent {
            self.name.clear();
            self.name.push_str(&text_of(&self.input.text.rest()[..len]));
            let rest = path::next_name(&self.path[used..]);
            let after = match path::find(rest, [&self.name].into_iter()) {
                Found::At { used, .. } => Some(&rest[used..]),
                _ => path::after_any_name(rest),
            };
            if let Some(after) = after {
                role = Role::OnPath(self.path.len() - after.len());
            } else if self.parents.wants(&self.name) {
                role = Role::Kept;
            }
            if after.is_none()
                && self.names_passed.len() < NAMES_KEPT
                && !self.names_passed.contains(&self.name)
            {
                self.names_passed.push(self.name.clone());
            }
        }
        self.input.text.advance(len);
        self.expect(b':', "a colon")?;
        Ok(role)
    }

    fn takes_any_name(&self, used: usize) -> bool {
        path::after_any_name(path::next_name(&self.path[used..])).is_some()
    }

    /// Checks that each document has the path, and that no object has it twice.
    #[inline]
    fn end_value(&mut self, is_found: bool) -> Result<(), Refusal> {
        match self.open.last_mut() {
            Some(container) if is_found => {
                container.finds += 1;
                if let Container {
                    closing: b'}',
                    finds: 2..,
                    role: Role::OnPath(used),
                    ..
                } = *container
                    && !self.takes_any_name(used)
                {
                    return Err(self.wrong_path("appears twice"));
                }
                Ok(())
            }
            None if !is_found && self.names_passed.is_empty() => {
                Err(self.wrong_path("is not there"))
            }
            None if !is_found => Err(self.wrong_path(&format!(
                "is not there; the members found are {}",
                listed(&self.names_passed)
            ))),
            _ => Ok(()),
        }
    }

    #[inline]
    fn peek_inside(&mut self) -> Result<u8, Refusal> {
        self.input
            .peek()?
            .ok_or_else(|| invalid(self.input.text.line(), "the document ends early"))
    }

    #[inline]
    fn expect(&mut self, byte: u8, name: &str) -> Result<(), Refusal> {
        if self.peek_inside()? != byte {
            return Err(self.unexpected(name));
        }
        self.input.text.advance_lines(1, 0);
        Ok(())
    }

    fn unexpected(&self, expected: &str) -> Refusal {
        invalid(self.input.text.line(), &format!("expected {expected}"))
    }

    fn wrong_path(&self, problem: &str) -> Refusal {
        Refusal::new(format!(
            "`input.records` names `{}`, which in the document at line {} {problem}",
            self.path,
            self.input.text.line()
        ))
    }
}

/// The name of the next value. An item has that of its list.
fn name_within<'a>(open: &'a [Container], member: &'a str) -> &'a str {
    match open.last() {
        Some(list) if list.closing == b']' => &list.name,
        _ => member,
    }
}

fn begin_member(name: &str, out: &mut Vec<u8>) {
    out.push(b',');
    write_text(name, out);
    out.push(b':');
}

/// `None` unless `raw` is a list with a value for each column.
fn row_as_object(raw: &str, columns: &[String]) -> Option<String> {
    let values: Vec<_> = raw.starts_with('[').then(|| items(raw))?.collect();
    (values.len() == columns.len()).then_some(())?;
    let mut json = Vec::new();
    let mut object = ObjectWriter::new(&mut json);
    for (name, value) in columns.iter().zip(values) {
        object.member(name).extend_from_slice(value.as_bytes());
    }
    object.finish();
    String::from_utf8(json).ok()
}
