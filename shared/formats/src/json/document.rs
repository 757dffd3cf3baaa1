//! Streams the records out of JSON documents: a top-level array, or a path into a larger value.

use super::value::text_of;
use super::{Input, invalid};
use crate::limits::check_nesting;
use crate::path::{self, Found};
use crate::reader::Rows;
use crate::refusal::listed;
use crate::{Record, Refusal};

/// Enough names to show what a document has where the path was not found.
const NAMES_KEPT: usize = 20;

pub(super) struct Documents {
    input: Input,
    path: String,
    /// The objects and arrays that are open, outermost first.
    open: Vec<Container>,
    /// How often the path was found in the current document.
    finds: usize,
    names_passed: Vec<String>,
}

struct Container {
    closing: u8,
    role: Role,
    items: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Holds no records. It is still parsed, so that damage anywhere refuses the file.
    Aside,
    /// This many bytes of the path lead here.
    OnPath(usize),
    List,
    Record,
}

impl Rows for Documents {
    fn read(&mut self, record: &mut Record) -> Result<bool, Refusal> {
        while let Some(mut role) = self.next_value()? {
            let first = self.peek_inside()?;
            if role == Role::OnPath(self.path.len()) {
                self.finds += 1;
                role = match first {
                    b'[' => Role::List,
                    b'{' => Role::Record,
                    b'n' => Role::Aside,
                    _ if self.path.is_empty() => return Err(self.unexpected("an array")),
                    _ => return Err(self.wrong_path("is neither an array nor an object")),
                };
            }
            if role == Role::Record {
                let len = self.input.measure_valid()?;
                self.input.take_record(len, record)?;
                return Ok(true);
            }
            if let b'{' | b'[' = first {
                let closing = if first == b'{' { b'}' } else { b']' };
                self.open.push(Container {
                    closing,
                    role,
                    items: 0,
                });
                check_nesting(self.open.len())?;
                self.input.text.advance(1);
            } else {
                let len = self.input.measure_valid()?;
                self.input.text.advance(len);
                self.end_value()?;
            }
        }
        Ok(false)
    }
}

impl Documents {
    pub fn new(input: Input, path: &str) -> Self {
        let path = path.trim_end_matches("[*]").trim_end_matches("[]");
        let path = path
            .strip_prefix("$.")
            .unwrap_or(if path == "$" { "" } else { path });
        Self {
            input,
            path: path.to_owned(),
            open: Vec::new(),
            finds: 0,
            names_passed: Vec::new(),
        }
    }

    /// Moves past punctuation and names to the next value, and says what that value is.
    fn next_value(&mut self) -> Result<Option<Role>, Refusal> {
        while let Some(&Container {
            closing,
            role,
            items,
        }) = self.open.last()
        {
            if self.peek_inside()? == closing {
                self.input.text.advance_lines(1, 0);
                self.open.pop();
                self.end_value()?;
                continue;
            }
            if items > 0 {
                self.expect(b',', "a comma")?;
            }
            if let Some(container) = self.open.last_mut() {
                container.items += 1;
            }
            return Ok(Some(if closing == b'}' {
                self.member_role(role)?
            } else {
                self.item_role(role, items)
            }));
        }
        self.finds = 0;
        Ok(self.input.peek()?.map(|_| Role::OnPath(0)))
    }

    fn item_role(&self, parent: Role, index: usize) -> Role {
        match parent {
            Role::List => Role::Record,
            Role::OnPath(used) => match path::split_index(&self.path[used..]) {
                Some((wanted, rest)) if wanted == index => {
                    Role::OnPath(self.path.len() - rest.len())
                }
                _ => Role::Aside,
            },
            _ => Role::Aside,
        }
    }

    fn member_role(&mut self, parent: Role) -> Result<Role, Refusal> {
        if self.peek_inside()? != b'"' {
            return Err(self.unexpected("a member's name"));
        }
        let len = self.input.measure_valid()?;
        let mut role = Role::Aside;
        if let Role::OnPath(used) = parent {
            let name = text_of(&self.input.text.rest()[..len]);
            let rest = path::next_name(&self.path[used..]);
            if let Found::At { used, .. } = path::find(rest, [&name].into_iter()) {
                role = Role::OnPath(self.path.len() - rest.len() + used);
            } else if self.names_passed.len() < NAMES_KEPT
                && !self.names_passed.iter().any(|passed| *passed == name)
            {
                self.names_passed.push(name.into_owned());
            }
        }
        self.input.text.advance(len);
        self.expect(b':', "a colon")?;
        Ok(role)
    }

    /// At the end of a document, checks that it had the path exactly once.
    fn end_value(&self) -> Result<(), Refusal> {
        match self.finds {
            _ if !self.open.is_empty() => Ok(()),
            0 if self.names_passed.is_empty() => Err(self.wrong_path("is not there")),
            0 => Err(self.wrong_path(&format!(
                "is not there; the members found are {}",
                listed(&self.names_passed)
            ))),
            1 => Ok(()),
            _ => Err(self.wrong_path("appears twice")),
        }
    }

    fn peek_inside(&mut self) -> Result<u8, Refusal> {
        self.input
            .peek()?
            .ok_or_else(|| invalid(self.input.text.line(), "the document ends early"))
    }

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
        let (path, line) = (&self.path, self.input.text.line());
        Refusal::new(format!(
            "`input.records` names `{path}`, which in the document at line {line} {problem}"
        ))
    }
}
