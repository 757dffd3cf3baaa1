//! The tokens and the grammar that the vendors' filter languages have in common.

use std::iter::Peekable;
use std::vec::IntoIter;

use crate::search::Operator;

#[derive(Clone)]
enum Token {
    Word(String),
    Quoted(String),
}

/// How a quote is written inside a string.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Escape {
    Backslash,
    Doubled,
}

#[derive(Clone)]
pub(crate) struct Comparison {
    pub field: String,
    pub operator: Operator,
    /// Empty for `null`.
    pub values: Vec<String>,
}

impl Comparison {
    pub(crate) fn new(
        field: &str,
        operator: Operator,
        values: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        Self {
            field: field.into(),
            operator,
            values: values.into_iter().map(|value| value.to_string()).collect(),
        }
    }
}

/// Holds if every comparison of any one alternative does.
pub(crate) type Filter = Vec<Vec<Comparison>>;

const MOST_ALTERNATIVES: usize = 1000;
const DEEPEST_NESTING: usize = 32;

pub(crate) struct Tokens(Peekable<IntoIter<Token>>);

impl Tokens {
    /// `None` if a string is not closed.
    pub(crate) fn new(text: &str, escape: Escape) -> Option<Self> {
        let is_sign = |character: char| "=<>!".contains(character);
        let mut tokens = Vec::new();
        let mut characters = text.chars().peekable();
        while let Some(first) = characters.next() {
            let mut content = String::new();
            match first {
                '\'' => {
                    loop {
                        match characters.next()? {
                            '\\' if escape == Escape::Backslash => content.push(characters.next()?),
                            '\'' if escape == Escape::Doubled
                                && characters.next_if_eq(&'\'').is_some() =>
                            {
                                content.push('\'')
                            }
                            '\'' => break,
                            other => content.push(other),
                        }
                    }
                    tokens.push(Token::Quoted(content));
                }
                '(' | ')' | ',' => tokens.push(Token::Word(first.into())),
                _ if first.is_whitespace() => {}
                _ => {
                    content.push(first);
                    let continues = |next: &char| {
                        !next.is_whitespace()
                            && !"'(),".contains(*next)
                            && is_sign(*next) == is_sign(first)
                    };
                    content.extend(std::iter::from_fn(|| characters.next_if(continues)));
                    tokens.push(Token::Word(content));
                }
            }
        }
        Some(Self(tokens.into_iter().peekable()))
    }

    pub(crate) fn holds_word(&self, words: &[&str]) -> bool {
        self.0
            .clone()
            .any(|token| matches!(token, Token::Word(word) if words.contains(&word.as_str())))
    }

    /// Takes the next token if it is this word, in any case.
    pub(crate) fn take(&mut self, wanted: &str) -> bool {
        self.0
            .next_if(
                |token| matches!(token, Token::Word(word) if word.eq_ignore_ascii_case(wanted)),
            )
            .is_some()
    }

    pub(crate) fn word(&mut self) -> Option<String> {
        match self.0.next()? {
            Token::Word(word) => Some(word),
            Token::Quoted(_) => None,
        }
    }

    pub(crate) fn ended(&mut self) -> bool {
        self.0.peek().is_none()
    }

    /// Reads all that is left as comparisons joined by `and`, `or` and parentheses.
    pub(crate) fn filter(mut self) -> Option<Filter> {
        self.any(0).filter(|_| self.ended())
    }

    fn any(&mut self, depth: usize) -> Option<Filter> {
        let mut alternatives = self.all(depth)?;
        while self.take("or") {
            alternatives.extend(self.all(depth)?);
        }
        Some(alternatives)
    }

    fn all(&mut self, depth: usize) -> Option<Filter> {
        let mut alternatives = self.term(depth)?;
        while self.take("and") {
            let next = self.term(depth)?;
            if alternatives.len() * next.len() > MOST_ALTERNATIVES {
                return None;
            }
            alternatives = alternatives
                .iter()
                .flat_map(|left| {
                    next.iter()
                        .map(move |right| [left.as_slice(), right].concat())
                })
                .collect();
        }
        Some(alternatives)
    }

    fn term(&mut self, depth: usize) -> Option<Filter> {
        if depth > DEEPEST_NESTING {
            return None;
        }
        if self.take("(") {
            return self.any(depth + 1).filter(|_| self.take(")"));
        }
        let field = self.word()?;
        if self.take("(") {
            return self.lambda(&field, depth);
        }
        let sign = self.word()?;
        let mut values = Vec::new();
        if sign.eq_ignore_ascii_case("in") {
            self.take("(").then_some(())?;
            while values.is_empty() || self.take(",") {
                values.push(self.value()?);
            }
            self.take(")").then_some(())?;
        } else if !self.take("null") {
            values.push(self.value()?);
        }
        Some(vec![vec![Comparison {
            field,
            operator: Operator::parse(&sign)?,
            values,
        }]])
    }

    /// OData's `list/any(i: i/field eq …)`. `all` reads the same, as our lists hold one item.
    fn lambda(&mut self, call: &str, depth: usize) -> Option<Filter> {
        let list = call.strip_suffix("/any").or(call.strip_suffix("/all"))?;
        let head = self.word()?;
        let (variable, attached) = head.split_once(':')?;
        if !attached.is_empty() {
            let rest: Vec<_> = std::iter::once(Token::Word(attached.into()))
                .chain(&mut self.0)
                .collect();
            self.0 = rest.into_iter().peekable();
        }
        let mut filter = self.any(depth + 1).filter(|_| self.take(")"))?;
        for comparison in filter.iter_mut().flatten() {
            comparison.field = format!("{list}{}", comparison.field.strip_prefix(variable)?);
        }
        Some(filter)
    }

    fn value(&mut self) -> Option<String> {
        match self.0.next()? {
            Token::Quoted(text) => Some(text),
            // Only numbers, times and booleans may go without quotes.
            Token::Word(word) => (word
                .starts_with(|first: char| first.is_ascii_digit() || first == '-')
                || word == "true"
                || word == "false")
                .then_some(word),
        }
    }
}
