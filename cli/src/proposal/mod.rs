//! A commented configuration, proposed from a sample. What would change the amounts or the times
//! that are billed is set only where the sample proves it, and is otherwise left commented out.

mod guess;
mod nesting;
mod reading;
mod sample;
mod yaml;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use meterpost_core::{DecimalMark, quoted};
use meterpost_local::secret_variable;

use self::guess::Guess;
pub use self::reading::Reading;
use self::sample::{DATE_FORMATS, Field, Sample};
use self::yaml::scalar;
use crate::input::InputFile;
use crate::print::{count, harmless};

const ALTERNATIVES_SHOWN: usize = 3;
const CHARGE_NAME_CHARS_MAX: usize = 40;
const ZUORA_DECIMALS_MAX: usize = 9;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Target {
    Zuora,
    ZuoraActiveRating,
    Gotransverse,
    Sap,
}

#[derive(Default)]
pub struct Proposal {
    lines: Vec<String>,
    pub todo: Vec<String>,
}

impl Proposal {
    pub fn new(file: &InputFile, target: Target, stream: &str, given: &Reading) -> Result<Self> {
        let sample = &read_innermost(file, given)?;
        let guess = Guess::new(sample);
        let mut proposal = Self::default();
        proposal.line(
            0,
            format!(
                "# Proposed from {} of {}.",
                count(sample.records, "record"),
                quoted(&file.name)
            ),
        );
        proposal.line(0, "connections:");
        let connection = proposal.connection(target);
        proposal.line(0, "streams:");
        proposal.line(1, format!("{}:", scalar(stream)));
        proposal.line(2, format!("connection: {connection}"));
        if target == Target::ZuoraActiveRating {
            proposal.line(2, "api: active-rating");
        }
        proposal.key(&guess, sample);
        proposal.input(&guess, &sample.reading, given, target);
        match target {
            Target::Sap => proposal.query(&guess),
            _ => {
                proposal.limits();
                proposal.map(&guess, target);
            }
        }
        proposal.line(0, "# The sample's fields, each with its first value:");
        for field in &sample.fields {
            let first = field
                .values
                .first()
                .map_or("none".into(), |value| quoted(value));
            proposal.line(0, format!("#   {}: {first}", scalar(&field.path)));
        }
        Ok(proposal)
    }

    pub fn text(&self) -> String {
        self.lines
            .iter()
            .map(|line| format!("{}\n", harmless(line)))
            .collect()
    }

    fn line(&mut self, depth: usize, text: impl AsRef<str>) {
        self.lines.push("  ".repeat(depth) + text.as_ref());
    }

    fn ask(&mut self, depth: usize, question: impl Into<String>, setting: impl AsRef<str>) {
        let question = question.into();
        self.line(depth, format!("# TODO: {question}"));
        self.line(depth, setting);
        self.todo.push(question);
    }

    /// Returns its name.
    fn connection(&mut self, target: Target) -> &'static str {
        let (vendor, secret) = match target {
            Target::Zuora | Target::ZuoraActiveRating => {
                ("zuora", r#"{"client_id":"…","client_secret":"…"}"#)
            }
            Target::Gotransverse => ("gotransverse", r#"{"api_key":"…"}"#),
            Target::Sap => ("sap", "the service key"),
        };
        self.line(1, format!("{vendor}:"));
        self.line(2, format!("type: {vendor}"));
        match target {
            Target::Zuora | Target::ZuoraActiveRating => self.ask(
                2,
                "Name your tenant's environment, or give the `url` of `meterpost simulator`.",
                "environment: us2-api-sandbox",
            ),
            Target::Gotransverse => {
                self.line(2, "environment: sandbox");
                self.ask(
                    2,
                    "Name your tenant's host, or give the `url` of `meterpost simulator`.",
                    "host: your-tenant.invalid",
                );
            }
            Target::Sap => {
                self.ask(
                    2,
                    "Name your tenant's subdomain and region.",
                    "tenant: your-tenant",
                );
                self.line(2, "region: eu10");
            }
        }
        self.line(
            2,
            format!(
                "# Put {secret} in {}, or in this secret on AWS:",
                secret_variable(vendor)
            ),
        );
        self.line(2, format!("# secret: meterpost/{vendor}"));
        if target != Target::Sap {
            self.ask(
                2,
                "Name the tenant's time zone, which sums and `reconcile` need.",
                "# timezone: Europe/Berlin",
            );
        }
        vendor
    }

    fn limits(&mut self) {
        self.line(
            2,
            "max_growth: 5x # a run is held if a day's usage would pass 5 times the usual",
        );
        self.line(
            2,
            "# max_silence: 26h # if usage comes daily: an alarm when none has come",
        );
    }

    fn key(&mut self, guess: &Guess<'_>, sample: &Sample) {
        let Some(field) = guess.key.first() else {
            return self.ask(
                2,
                "No field looks like an id, so a repeat is the same row. If some fields identify a record, list them: [a, b].",
                "key: content",
            );
        };
        let question = format!(
            "{} has {} in {}. Confirm that it identifies a record across all files.",
            quoted(&field.path),
            count(field.distinct(), "distinct value"),
            count(sample.records, "record")
        );
        self.ask(2, question, format!("key: [{}]", scalar(&field.path)));
    }

    fn input(&mut self, guess: &Guess<'_>, reading: &Reading, given: &Reading, target: Target) {
        let mut block = Self::default();
        for (name, value) in reading.settings() {
            let Some(value) = value else { continue };
            let setting = format!("{name}: {value}");
            if name == "records" && reading.records != given.records {
                block.ask(
                    3,
                    "The quantities lie here. Confirm that each item is a record.",
                    setting,
                );
            } else {
                block.line(3, setting);
            }
        }
        let parts = [
            &guess.key,
            &guess.account,
            &guess.quantity,
            &guess.unit,
            &guess.start,
            &guess.end,
            &guess.description,
        ];
        let chosen = parts
            .into_iter()
            .filter_map(|candidates| candidates.first());
        let nulls: BTreeSet<_> = chosen
            .flat_map(|field| &field.null_markers)
            .map(|marker| scalar(marker))
            .collect();
        if target != Target::Sap {
            guess.start.first().inspect(|start| block.times(start));
            guess
                .quantity
                .first()
                .inspect(|quantity| block.decimal(quantity));
        }
        if !nulls.is_empty() || !block.lines.is_empty() {
            self.line(2, "input:");
            // `input` needs one line that is no comment.
            let mut lines = block.lines.iter().map(|line| line.trim_start());
            if !nulls.is_empty() || lines.all(|line| line.starts_with('#')) {
                let nulls = Vec::from_iter(nulls).join(", ");
                self.line(3, format!("nulls: [{nulls}] # texts that mean no value"));
            }
            self.lines.extend(block.lines);
            self.todo.extend(block.todo);
        }
    }

    fn times(&mut self, field: &Field) {
        let example = quoted(&field.values[0]);
        if field.needs_zone() {
            self.ask(
                3,
                format!("Times such as {example} have no offset. Name the zone that they are in."),
                "# timezone: UTC",
            );
        }
        if field.is_time_in(None) {
            return;
        }
        let suited: Vec<_> = DATE_FORMATS
            .iter()
            .filter(|format| field.suits_format(format))
            .collect();
        match suited[..] {
            [only] => self.line(3, format!("date_format: {only}")),
            _ => self.ask(
                3,
                format!("The sample does not show whether the day or the month comes first in {example}. Say which."),
                format!("# date_format: {}", suited.first().unwrap_or(&&DATE_FORMATS[0])),
            ),
        }
    }

    fn decimal(&mut self, field: &Field) {
        match [None, Some(DecimalMark::Point), Some(DecimalMark::Comma)].map(|mark| field.suits_mark(mark)) {
            [true, _, true] if field.values.iter().any(|value| value.contains('.')) => self.ask(
                3,
                format!("Each point in {} has three digits after it, and is read as a decimal point. If it marks thousands, set this:", quoted(&field.path)),
                r#"# decimal: ",""#,
            ),
            [true, _, _] => {}
            [_, true, false] => self.line(3, r#"decimal: ".""#),
            [_, false, true] => self.line(3, r#"decimal: ",""#),
            _ => self.ask(
                3,
                format!(r#"A comma in {} may mark decimals (",") or thousands ("."). Name the decimal mark."#, quoted(&field.path)),
                r#"# decimal: ",""#,
            ),
        }
    }

    fn query(&mut self, guess: &Guess<'_>) {
        self.ask(
            2,
            "Choose among customer, subscription, bill, their lists, and usage-records.",
            "query: customer",
        );
        self.required(2, "id", &guess.account, "SAP's customer number", "FIELD");
        self.line(2, "# The stream that bills the enriched records:");
        self.line(2, "# then: NAME");
    }

    fn map(&mut self, guess: &Guess<'_>, target: Target) {
        let [account, unit, quantity, start, end, description] = match target {
            Target::Gotransverse => [
                "service_resource_identifier",
                "usage_uom",
                "usage_amount",
                "start_time",
                "end_time",
                "description",
            ],
            Target::ZuoraActiveRating => [
                "accountNumber",
                "unitOfMeasure",
                "quantity",
                "startDateTime",
                "",
                "description",
            ],
            _ => [
                "AccountNumber",
                "UOM",
                "Quantity",
                "StartDateTime",
                "EndDateTime",
                "Description",
            ],
        };
        let is_gotransverse = target == Target::Gotransverse;
        self.line(2, "map:");
        self.required(
            3,
            account,
            &guess.account,
            "the account as the vendor knows it",
            "FIELD",
        );
        if target == Target::ZuoraActiveRating {
            let field = guess.account.first().map_or("FIELD", |field| &field.path);
            let template = scalar(&format!("AccountNumber:{{{field}}}"));
            self.ask(
                3,
                "Confirm what rates the usage: AccountNumber, SubscriptionNumber or ChargeNumber.",
                format!("tag: {{ template: {template} }}"),
            );
        }
        let constant_unit = if is_gotransverse {
            "{ value: EVENT }"
        } else {
            "{ value: Each }"
        };
        let charges = guess.separate_quantities();
        if charges.is_empty() {
            self.required(
                3,
                unit,
                &guess.unit,
                "the unit, spelled as the tenant has it",
                constant_unit,
            );
            self.required(3, quantity, &guess.quantity, "the quantity", "FIELD");
        }
        if let Some(field) = guess
            .quantity
            .first()
            .filter(|field| !is_gotransverse && charges.is_empty() && has_long_fractions(field))
        {
            let question = format!(
                "Zuora holds {ZUORA_DECIMALS_MAX} decimal places, and longer quantities are rejected. To round them, use this instead:"
            );
            self.ask(
                3,
                question,
                format!(
                    "# {quantity}: {{ from: {}, round: 6 }}",
                    scalar(&field.path)
                ),
            );
        }
        self.required(3, start, &guess.start, "the time of the usage", "FIELD");
        if let Some(field) = guess.end.first().filter(|_| !end.is_empty()) {
            self.line(3, format!("{end}: {}", scalar(&field.path)));
        }
        if target == Target::Zuora {
            self.narrower("Subscription", &guess.subscription);
            self.narrower("Charge", &guess.charge);
        }
        // Zuora rejects a long description, so there it is only offered.
        match (guess.description.first(), is_gotransverse) {
            (Some(field), true) => self.line(3, format!("{description}: {}", scalar(&field.path))),
            (Some(field), false) => {
                self.line(3, format!("# {description}: {}", scalar(&field.path)))
            }
            (None, true) => self.line(3, format!("{description}: {{ value: Usage }}")),
            (None, false) => {}
        }
        if !charges.is_empty() {
            self.charges(&charges, [unit, quantity], is_gotransverse);
        }
    }

    fn charges(&mut self, fields: &[&Field], [unit, quantity]: [&str; 2], has_fixed_units: bool) {
        self.ask(
            2,
            "Each of these quantities is billed as a record of its own. Remove any that is not billed or is a part of another, and spell each unit as the tenant has it.",
            "charges:",
        );
        let mut names = BTreeSet::new();
        for field in fields {
            let mut name = field.words().join("-");
            name.retain(|char| char.is_ascii_alphabetic() || char == '-');
            name.truncate(CHARGE_NAME_CHARS_MAX);
            if name.is_empty() || names.contains(&name) {
                name += &names.len().to_string();
            }
            let value = if has_fixed_units { "EVENT" } else { &name };
            self.line(3, format!("{}:", scalar(&name)));
            self.line(
                4,
                format!(
                    "map: {{ {unit}: {{ value: {} }}, {quantity}: {} }}",
                    scalar(value),
                    scalar(&field.path)
                ),
            );
            names.insert(name);
        }
    }

    /// Offers a field that ties usage to one subscription or charge of the account.
    fn narrower(&mut self, part: &str, candidates: &[&Field]) {
        if let Some(Field { path, .. }) = candidates.first() {
            let question = format!(
                "If {} is Zuora's own, map it to {part}Number or {part}Id.",
                quoted(path)
            );
            self.ask(3, question, format!("# {part}Number: {}", scalar(path)));
        }
    }

    /// Without a candidate the setting stays commented out, so that `check` asks for it.
    fn required(
        &mut self,
        depth: usize,
        name: &str,
        candidates: &[&Field],
        meaning: &str,
        stand_in: &str,
    ) {
        let Some((chosen, others)) = candidates.split_first() else {
            return self.ask(
                depth,
                format!("No field looks like {meaning}. Supply it."),
                format!("# {name}: {stand_in}"),
            );
        };
        let setting = format!("{name}: {}", scalar(&chosen.path));
        if others.is_empty() {
            return self.line(
                depth,
                format!("{setting} # such as {}", quoted(&chosen.values[0])),
            );
        }
        let others: Vec<_> = others
            .iter()
            .take(ALTERNATIVES_SHOWN)
            .map(|field| quoted(&field.path))
            .collect();
        self.ask(
            depth,
            format!(
                "Confirm that this is {meaning}, and not {}.",
                others.join(" or ")
            ),
            setting,
        );
    }
}

/// Goes deeper into a document for as long as the quantities lie there.
fn read_innermost(file: &InputFile, given: &Reading) -> Result<Sample> {
    let mut sample = Sample::read(file, given)?;
    while !sample.is_table {
        let within = |inner: String| match &sample.reading.records {
            Some(outer) => format!("{outer}.{inner}"),
            None => inner,
        };
        if let Some(rows) = nesting::list_of_rows(&sample) {
            bail!(
                "the rows in {} are lists; set `--records` to `{}`, and name their values with `--columns`",
                file.name,
                within(rows)
            );
        }
        let Some(inner) = nesting::inner_records(&sample) else {
            break;
        };
        let mut reading = given.clone();
        reading.records = Some(within(inner));
        match Sample::read(file, &reading) {
            Ok(deeper) => sample = deeper,
            Err(_) => break,
        }
    }
    Ok(sample)
}

fn has_long_fractions(field: &Field) -> bool {
    let mut fractions = field
        .values
        .iter()
        .filter_map(|value| value.rsplit_once(['.', ',']));
    fractions.any(|(_, digits)| digits.trim_end_matches('0').len() > ZUORA_DECIMALS_MAX)
}
