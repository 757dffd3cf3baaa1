//! From SQL text to an expression, with a line and a column for each mistake.

use std::cmp::Ordering;

use jiff::tz::TimeZone;
use sqlparser::{
    ast::{
        self, AccessExpr, BinaryOperator, CeilFloorKind, DateTimeField, Expr, FunctionArg,
        FunctionArgExpr, FunctionArguments, InTarget, Subscript, UnaryOperator,
    },
    dialect::{Dialect, Precedence},
    parser::{Parser, ParserError},
    tokenizer::{Location, Token},
};

use super::{Arithmetic, Binary, Expression, Unary};
use crate::{
    Decimal, Every, Periods,
    config::mistakes::nearest,
    mapping::source::Slot,
    value::{quoted, ratio::Ratio},
};

/// With these two, neither the parser nor we run out of stack.
const CHARS_MAX: usize = 4_000;
const DEPTH_MAX: usize = 64;

/// Each with how it is called.
const FUNCTIONS: [(&str, &str); 12] = [
    ("ceil", "ceil(number)"),
    ("floor", "floor(number)"),
    ("round", "round(number) or round(number, 2)"),
    ("abs", "abs(number)"),
    ("least", "least(a, b, …)"),
    ("greatest", "greatest(a, b, …)"),
    ("coalesce", "coalesce(a, b, …)"),
    ("nullif", "nullif(a, b)"),
    ("lower", "lower(text)"),
    ("upper", "upper(text)"),
    ("seconds", "seconds(from, to)"),
    (
        "date_trunc",
        "date_trunc('month', time), or 'day' or 'hour'",
    ),
];

/// A message, and the number of characters in the expression before its cause.
pub struct Misparse {
    pub offset: usize,
    pub message: String,
}

type Parsed<T = Expression> = Result<T, Misparse>;

pub struct Whole<'a> {
    pub expression: Expression,
    /// The tenant's, if the expression depends on it.
    pub zone: Option<&'a TimeZone>,
    /// Its text, the same whatever the spacing and the comments.
    pub canonical: String,
}

/// `field` finds a field by its name and whether a source needs to have it.
pub fn parse<'a>(
    text: &str,
    zone: Option<&'a TimeZone>,
    field: &mut dyn FnMut(&str, bool) -> Result<Slot, String>,
) -> Parsed<Whole<'a>> {
    let mut builder = Builder {
        text,
        zone,
        used_zone: None,
        field,
        depth: 0,
        takes_nulls: false,
    };
    if text.chars().count() > CHARS_MAX {
        let message =
            format!("an expression has at most {CHARS_MAX} characters; use several fields");
        return Err(Misparse { offset: 0, message });
    }
    let mut parser = Parser::new(&Scalar)
        .try_with_sql(text)
        .map_err(|error| builder.syntax(error))?;
    let tree = parser.parse_expr().map_err(|error| builder.syntax(error))?;
    let rest = parser.peek_token_ref();
    if rest.token != Token::EOF {
        let message = format!(
            "{} cannot follow here; a name with spaces goes in double quotes",
            quoted(&rest.token.to_string())
        );
        return Err(builder.at(rest.span.start, message));
    }
    let expression = builder.build(&tree)?;
    let tokens = parser.into_tokens().into_iter().map(|token| token.token);
    let words = tokens.filter(|token| !matches!(token, Token::Whitespace(_)));
    let words: Vec<_> = words.map(|token| token.to_string()).collect();
    Ok(Whole {
        expression,
        zone: builder.used_zone,
        canonical: words.join(" "),
    })
}

/// Plain SQL. The ready-made dialects take names such as `user` for functions.
#[derive(Debug)]
struct Scalar;

impl Dialect for Scalar {
    fn is_identifier_start(&self, char: char) -> bool {
        char.is_alphabetic() || char == '_'
    }

    fn is_identifier_part(&self, char: char) -> bool {
        char.is_alphanumeric() || char == '_'
    }

    /// `'a' || 1 + 2` is `a3`, as in PostgreSQL.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        (parser.peek_token_ref().token == Token::StringConcat)
            .then(|| Ok(self.prec_value(Precedence::PgOther)))
    }
}

struct Builder<'a, 'b> {
    text: &'b str,
    zone: Option<&'a TimeZone>,
    used_zone: Option<&'a TimeZone>,
    field: &'b mut dyn FnMut(&str, bool) -> Result<Slot, String>,
    depth: usize,
    /// Within `coalesce` or `IS NULL`, where a source may lack a field.
    takes_nulls: bool,
}

impl Builder<'_, '_> {
    fn at(&self, location: Location, message: String) -> Misparse {
        let lines = self.text.split('\n');
        let earlier = lines.take(location.line.saturating_sub(1) as usize);
        let before: usize = earlier.map(|line| line.chars().count() + 1).sum();
        Misparse {
            offset: before + location.column.saturating_sub(1) as usize,
            message,
        }
    }

    /// The parser gives an error's place only as the end of its text, and none at the very end.
    fn syntax(&self, error: ParserError) -> Misparse {
        let (ParserError::TokenizerError(text) | ParserError::ParserError(text)) = error else {
            return too_deep();
        };
        let (cause, place) = text.rsplit_once(" at Line: ").unwrap_or((&text, ""));
        let cause = cause
            .replacen("Expected: ", "expected ", 1)
            .replace("found: EOF", "found its end")
            .replace("found: ", "found ");
        let message = format!("this is no SQL expression: {cause}");
        let (line, column) = place.split_once(", Column: ").unwrap_or_default();
        match (line.parse(), column.parse()) {
            (Ok(line), Ok(column)) => self.at(Location { line, column }, message),
            _ => Misparse {
                offset: self.text.trim_end().chars().count(),
                message,
            },
        }
    }

    fn unknown(&self, tree: &Expr, what: &str) -> Misparse {
        let functions = FUNCTIONS.map(|(name, _)| name).join(", ");
        let message = format!(
            "{what} is not known in an expression, which has + - * / %, comparisons, AND, OR, NOT, IN, IS NULL, CASE, || and the functions {functions}"
        );
        self.at(start_of(tree), message)
    }

    fn build(&mut self, tree: &Expr) -> Parsed {
        if self.depth == DEPTH_MAX {
            return Err(too_deep());
        }
        self.depth += 1;
        let built = self.build_node(tree);
        self.depth -= 1;
        built
    }

    fn build_node(&mut self, tree: &Expr) -> Parsed {
        let not = |negated: bool, inner| match negated {
            true => Expression::Unary(Unary::Not, Box::new(inner)),
            false => inner,
        };
        match tree {
            Expr::Nested(inner) => self.build(inner),
            Expr::Value(value) => self.literal(tree, &value.value),
            Expr::Identifier(_)
            | Expr::CompoundIdentifier(_)
            | Expr::CompoundFieldAccess { .. } => {
                let name =
                    path(tree).ok_or_else(|| self.unknown(tree, "this way to name a field"))?;
                (self.field)(&name, !self.takes_nulls)
                    .map(Expression::Field)
                    .map_err(|message| self.at(start_of(tree), message))
            }
            Expr::UnaryOp { op, expr } => match op {
                UnaryOperator::Not => self.unary(Unary::Not, expr),
                UnaryOperator::Plus => self.unary(Unary::Plus, expr),
                UnaryOperator::Minus => self.unary(Unary::Minus, expr),
                _ => Err(self.unknown(tree, &quoted(&op.to_string()))),
            },
            Expr::BinaryOp { left, op, right } => self.operation(left, op, right),
            Expr::IsNull(operand) | Expr::IsNotNull(operand) => {
                let operand = self.taking_nulls(|builder| builder.build(operand))?;
                let negated = matches!(tree, Expr::IsNotNull(_));
                Ok(not(negated, Expression::IsNull(operand.into())))
            }
            Expr::In {
                expr,
                target: InTarget::List(list),
                negated,
                global: false,
            } => {
                let among = Expression::In(self.build(expr)?.into(), self.list(list)?);
                Ok(not(*negated, among))
            }
            Expr::Case {
                operand,
                conditions,
                else_result,
                ..
            } => self.case(operand.as_deref(), conditions, else_result.as_deref()),
            Expr::Ceil {
                expr,
                field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime),
            } => self.unary(Unary::Ceil, expr),
            Expr::Floor {
                expr,
                field: CeilFloorKind::DateTimeField(DateTimeField::NoDateTime),
            } => self.unary(Unary::Floor, expr),
            Expr::Function(function) => self.call(tree, function),
            Expr::Ceil { .. } | Expr::Floor { .. } => {
                Err(self.at(start_of(tree), "`ceil` and `floor` take one number".into()))
            }
            Expr::Between { .. } => Err(self.unknown(tree, "`BETWEEN`")),
            Expr::Like { .. } | Expr::ILike { .. } => Err(self.unknown(tree, "`LIKE`")),
            Expr::Cast { .. } => Err(self.unknown(tree, "a cast")),
            _ => Err(self.unknown(tree, "this")),
        }
    }

    fn taking_nulls<T>(&mut self, build: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.takes_nulls, true);
        let built = build(self);
        self.takes_nulls = before;
        built
    }

    fn list<'t>(&mut self, trees: impl IntoIterator<Item = &'t Expr>) -> Parsed<Vec<Expression>> {
        trees.into_iter().map(|tree| self.build(tree)).collect()
    }

    fn pair(&mut self, left: &Expr, right: &Expr) -> Parsed<[Expression; 2]> {
        Ok([self.build(left)?, self.build(right)?])
    }

    fn unary(&mut self, operator: Unary, operand: &Expr) -> Parsed {
        Ok(Expression::Unary(operator, self.build(operand)?.into()))
    }

    fn literal(&self, tree: &Expr, value: &ast::Value) -> Parsed {
        match value {
            ast::Value::Null => Ok(Expression::Null),
            ast::Value::Boolean(truth) => Ok(Expression::Truth(*truth)),
            ast::Value::SingleQuotedString(text) => Ok(Expression::Text(text.clone())),
            ast::Value::Number(digits, false) => match digits.parse::<Decimal>() {
                Ok(number) => Ok(Expression::Number(Ratio::from(number))),
                Err(error) => Err(self.at(start_of(tree), format!("{} {error}", quoted(digits)))),
            },
            _ => Err(self.unknown(tree, &quoted(&value.to_string()))),
        }
    }

    fn operation(&mut self, left: &Expr, operator: &BinaryOperator, right: &Expr) -> Parsed {
        let binary = match operator {
            BinaryOperator::And | BinaryOperator::Or => {
                return Ok(Expression::Logic {
                    decided_by: *operator == BinaryOperator::Or,
                    sides: self.pair(left, right)?.into(),
                });
            }
            BinaryOperator::Plus => Binary::Arithmetic(Arithmetic::Add),
            BinaryOperator::Minus => Binary::Arithmetic(Arithmetic::Subtract),
            BinaryOperator::Multiply => Binary::Arithmetic(Arithmetic::Multiply),
            BinaryOperator::Divide => Binary::Arithmetic(Arithmetic::Divide),
            BinaryOperator::Modulo => Binary::Arithmetic(Arithmetic::Remainder),
            BinaryOperator::Eq => Binary::Equal(true),
            BinaryOperator::NotEq => Binary::Equal(false),
            BinaryOperator::Lt => Binary::Order(Ordering::is_lt),
            BinaryOperator::LtEq => Binary::Order(Ordering::is_le),
            BinaryOperator::Gt => Binary::Order(Ordering::is_gt),
            BinaryOperator::GtEq => Binary::Order(Ordering::is_ge),
            BinaryOperator::StringConcat => Binary::Join,
            _ => return Err(self.unknown(left, &quoted(&operator.to_string()))),
        };
        let sides = self.pair(left, right)?;
        if let (Binary::Equal(_), Some(null)) = (
            binary,
            (sides.iter()).position(|side| matches!(side, Expression::Null)),
        ) {
            let message = "nothing equals NULL; write `IS NULL` or `IS NOT NULL`";
            return Err(self.at(start_of([left, right][null]), message.into()));
        }
        Ok(Expression::Binary(binary, sides.into()))
    }

    fn case(
        &mut self,
        subject: Option<&Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&Expr>,
    ) -> Parsed {
        let subject = subject.map(|tree| self.build(tree)).transpose()?;
        let branches = (branches.iter())
            .map(|branch| self.pair(&branch.condition, &branch.result))
            .collect::<Parsed<_>>()?;
        let otherwise = otherwise.map_or(Ok(Expression::Null), |tree| self.build(tree))?;
        Ok(Expression::Case {
            subject: subject.map(Box::new),
            branches,
            otherwise: otherwise.into(),
        })
    }

    fn call(&mut self, tree: &Expr, function: &ast::Function) -> Parsed {
        let name = function.name.to_string().to_lowercase();
        let Some((_, usage)) = FUNCTIONS.iter().find(|(known, _)| *known == name) else {
            let mut mistake = self.unknown(tree, &format!("the function {}", quoted(&name)));
            if let Some(meant) = nearest(&name, FUNCTIONS.map(|(name, _)| name)) {
                mistake.message += &format!("; did you mean `{meant}`?");
            }
            return Err(mistake);
        };
        let misused = self.at(start_of(tree), format!("write {usage}"));
        let arguments = arguments(function).unwrap_or_default();
        match (name.as_str(), &arguments[..]) {
            ("abs", [number]) => self.unary(Unary::Abs, number),
            ("lower", [text]) => self.unary(Unary::Lower, text),
            ("upper", [text]) => self.unary(Unary::Upper, text),
            ("round", [number]) => self.unary(Unary::Round(0), number),
            ("round", [number, places]) => {
                let places = places_of(places).ok_or(misused)?;
                self.unary(Unary::Round(places), number)
            }
            ("least", [_, _, ..]) => Ok(Expression::Extreme(Ordering::Less, self.list(arguments)?)),
            ("greatest", [_, _, ..]) => Ok(Expression::Extreme(
                Ordering::Greater,
                self.list(arguments)?,
            )),
            ("coalesce", [_, ..]) => self
                .taking_nulls(|builder| builder.list(arguments))
                .map(Expression::Coalesce),
            ("nullif", [left, right]) => Ok(Expression::NullIf(self.pair(left, right)?.into())),
            ("seconds", [from, to]) => Ok(Expression::Binary(
                Binary::Seconds,
                self.pair(from, to)?.into(),
            )),
            ("date_trunc", [unit, time]) => {
                let every = unit_of(unit).ok_or(misused)?;
                let no_zone =
                    "`date_trunc` needs the tenant's time zone; set `timezone` on the connection";
                let zone = (self.zone).ok_or_else(|| self.at(start_of(tree), no_zone.into()))?;
                self.used_zone = Some(zone);
                let zone = zone.clone();
                self.unary(Unary::PeriodStart(Periods { every, zone }), time)
            }
            _ => Err(misused),
        }
    }
}

fn too_deep() -> Misparse {
    Misparse {
        offset: 0,
        message: "this expression has too many steps; use several fields".into(),
    }
}

/// `None` if the call has anything else, such as `DISTINCT` or `OVER`.
fn arguments(function: &ast::Function) -> Option<Vec<&Expr>> {
    let FunctionArguments::List(list) = &function.args else {
        return None;
    };
    let is_plain = list.duplicate_treatment.is_none()
        && list.clauses.is_empty()
        && function.parameters == FunctionArguments::None
        && function.within_group.is_empty()
        && function.filter.is_none()
        && function.null_treatment.is_none()
        && function.over.is_none();
    let arguments = list.args.iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) if is_plain => Some(tree),
        _ => None,
    });
    arguments.collect()
}

fn digits_of(tree: &Expr) -> Option<&str> {
    match tree {
        Expr::Value(ast::ValueWithSpan {
            value: ast::Value::Number(digits, false),
            ..
        }) => Some(digits),
        _ => None,
    }
}

fn places_of(tree: &Expr) -> Option<i8> {
    let (sign, digits) = match tree {
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } => (-1, digits_of(expr)?),
        _ => (1, digits_of(tree)?),
    };
    let places = digits.parse::<i8>().ok().filter(|places| *places <= 18)?;
    Some(sign * places)
}

fn unit_of(tree: &Expr) -> Option<Every> {
    let Expr::Value(ast::ValueWithSpan {
        value: ast::Value::SingleQuotedString(unit),
        ..
    }) = tree
    else {
        return None;
    };
    match unit.to_lowercase().as_str() {
        "hour" => Some(Every::Hour),
        "day" => Some(Every::Day),
        "month" => Some(Every::Month { cycle_day: 1 }),
        _ => None,
    }
}

/// A field's name as a form would have it. Double quotes take any name or path whole.
fn path(tree: &Expr) -> Option<String> {
    match tree {
        Expr::Identifier(name) => Some(name.value.clone()),
        Expr::CompoundIdentifier(names) => {
            let names: Vec<_> = names.iter().map(|name| name.value.as_str()).collect();
            Some(names.join("."))
        }
        Expr::CompoundFieldAccess { root, access_chain } => {
            let step = |before: String, step: &AccessExpr| match step {
                AccessExpr::Dot(name) => Some(format!("{before}.{}", path(name)?)),
                AccessExpr::Subscript(Subscript::Index { index }) => {
                    Some(format!("{before}[{}]", digits_of(index)?))
                }
                AccessExpr::Subscript(Subscript::Slice { .. }) => None,
            };
            access_chain.iter().try_fold(path(root)?, step)
        }
        _ => None,
    }
}

/// The place of its first name or value. The parser's own way to find it recurses without a limit.
fn start_of(mut tree: &Expr) -> Location {
    loop {
        let span = match tree {
            Expr::Identifier(name) => Some(name.span),
            Expr::CompoundIdentifier(names) => names.first().map(|name| name.span),
            Expr::Value(value) => Some(value.span),
            Expr::Case { case_token, .. } => Some(case_token.0.span),
            Expr::Function(function) => (function.name.0.first())
                .and_then(|part| part.as_ident())
                .map(|name| name.span),
            Expr::Nested(inner)
            | Expr::IsNull(inner)
            | Expr::IsNotNull(inner)
            | Expr::CompoundFieldAccess { root: inner, .. }
            | Expr::BinaryOp { left: inner, .. }
            | Expr::UnaryOp { expr: inner, .. }
            | Expr::In { expr: inner, .. }
            | Expr::Between { expr: inner, .. }
            | Expr::Like { expr: inner, .. }
            | Expr::ILike { expr: inner, .. }
            | Expr::Cast { expr: inner, .. }
            | Expr::Extract { expr: inner, .. }
            | Expr::Substring { expr: inner, .. }
            | Expr::Trim { expr: inner, .. }
            | Expr::Ceil { expr: inner, .. }
            | Expr::Floor { expr: inner, .. } => {
                tree = inner;
                continue;
            }
            _ => None,
        };
        return span.map_or(Location { line: 1, column: 1 }, |span| span.start);
    }
}
