//! A configuration, compiled with the vendors that the program knows.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use meterpost_core::{
    Config, Connection, FieldSpec, KeyKind, Mapping, Mistakes, Periods, Responses, Role, Stream,
    suggestion,
};

use crate::configuration::hash_files;
use crate::dropped::check_unused;
use crate::stored::run::{Plan, Target};
use crate::vendor::{Destination, Encode, Shape, Vendor};
use crate::{Error, Key, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    /// The program knows every vendor, so any other `type` is a mistake.
    Whole,
    /// A function compiles its own vendor's streams and leaves the rest alone.
    OwnStreams,
}

pub struct Setup {
    pub config: Config,
    /// Of its files. One that was not loaded from them has none.
    pub(crate) hash: Option<Key>,
    pub vendors: Vec<&'static str>,
    pub endpoints: BTreeMap<String, Endpoint>,
    pub routes: BTreeMap<String, Route>,
    takes_any_age: bool,
}

/// A compiled connection.
pub struct Endpoint {
    pub connection: Connection,
    pub destination: Arc<dyn Destination>,
}

/// What the versions of its tables that were last read gave, be it a fault.
pub(crate) struct CachedRoute {
    /// By table.
    pub versions: BTreeMap<String, String>,
    pub route: Result<Arc<Route>>,
}

/// A compiled stream.
pub struct Route {
    pub stream: Stream,
    pub mapping: Mapping,
    /// Those that the vendor has.
    pub(crate) fields: Vec<FieldSpec>,
    /// Reads the differences that a flush could not bill. Only a stream that accrues has one.
    pub(crate) of_differences: Option<Mapping>,
    pub encoder: Arc<dyn Encode>,
    /// The first names of all its vendor's streams.
    vendors_streams: Arc<[String]>,
    plan: Plan,
}

impl Setup {
    pub fn load(path: &Path, vendors: &[&dyn Vendor], scope: Scope) -> Result<Self, Mistakes> {
        let mut mistakes = Mistakes::default();
        let config = Config::load(path, &mut mistakes);
        let hash = hash_files(config.files()).ok();
        let setup = Self::compile(config, vendors, scope, mistakes)?;
        Ok(Self { hash, ..setup })
    }

    /// As if `text` were the file at `path`.
    pub fn parse(
        path: &Path,
        text: &str,
        vendors: &[&dyn Vendor],
        scope: Scope,
    ) -> Result<Self, Mistakes> {
        let mut mistakes = Mistakes::default();
        let config = Config::parse(path, text, &mut mistakes);
        Self::compile(config, vendors, scope, mistakes)
    }

    fn compile(
        config: Config,
        vendors: &[&dyn Vendor],
        scope: Scope,
        mut mistakes: Mistakes,
    ) -> Result<Self, Mistakes> {
        let names: Vec<_> = vendors.iter().map(|vendor| vendor.name()).collect();
        let mut endpoints = BTreeMap::new();
        for connection in &config.connections {
            if let Some(vendor) = vendors
                .iter()
                .find(|vendor| vendor.name() == connection.vendor)
            {
                let destination = vendor.destination(connection, &mut mistakes);
                endpoints.insert(
                    connection.name.clone(),
                    Endpoint {
                        connection: connection.clone(),
                        destination,
                    },
                );
            } else if scope == Scope::Whole
                && let Some(node) = connection.settings.get("type")
            {
                mistakes.add(
                    node,
                    format!(
                        "unknown type `{}`; {}",
                        connection.vendor,
                        suggestion(&connection.vendor, &names)
                    ),
                );
            }
        }
        let mut routes = BTreeMap::new();
        let first_names = first_names_by_vendor(&config);
        for stream in &config.streams {
            let route = endpoints.get(&stream.connection).and_then(|endpoint| {
                let names = first_names[&*endpoint.connection.vendor].clone();
                Route::compile(&config, stream, endpoint, names, &mut mistakes)
            });
            routes.extend(route.map(|route| (stream.name.clone(), route)));
        }
        if !mistakes.is_empty() {
            return Err(mistakes);
        }
        Ok(Self {
            config,
            hash: None,
            vendors: names,
            endpoints,
            routes,
            takes_any_age: false,
        })
    }

    /// For a configuration's tests, which must not fail for growing old.
    pub fn without_ages(mut self) -> Self {
        self.routes.values_mut().for_each(Route::take_any_age);
        self.takes_any_age = true;
        self
    }

    /// The route once more, with its tables in S3. Both maps are by address.
    pub(crate) fn with_tables(
        &self,
        route: &Route,
        table_contents: BTreeMap<String, Arc<[u8]>>,
        versions: BTreeMap<String, String>,
    ) -> Result<Route, String> {
        let stream = Stream {
            table_contents,
            ..route.stream.clone()
        };
        let endpoint = &self.endpoints[&stream.connection];
        let names = route.vendors_streams.clone();
        let mut mistakes = Mistakes::default();
        let compiled = Route::compile(&self.config, &stream, endpoint, names, &mut mistakes);
        let mut route = compiled.ok_or_else(|| {
            let messages = mistakes.iter().map(|mistake| mistake.message.as_str());
            Vec::from_iter(messages).join("; ")
        })?;
        route.stream.table_contents.clear();
        route.plan.tables = versions;
        if self.takes_any_age {
            route.take_any_age();
        }
        Ok(route)
    }

    pub fn route(&self, stream: &str) -> Result<&Route> {
        self.routes.get(stream).ok_or_else(|| {
            let known: Vec<_> = self.routes.keys().map(String::as_str).collect();
            Error::WrongCall(format!(
                "there is no stream `{stream}`; {}",
                suggestion(stream, &known)
            ))
        })
    }

    /// The stream that was first called this, whatever its name is now.
    pub fn route_by_first_name(&self, first_name: &str) -> Option<&Route> {
        self.routes
            .values()
            .find(|route| route.first_name() == first_name)
    }
}

fn first_name(stream: &Stream) -> &str {
    stream.was.as_ref().unwrap_or(&stream.name)
}

fn first_names_by_vendor(config: &Config) -> BTreeMap<&str, Arc<[String]>> {
    let mut names = BTreeMap::<&str, Vec<String>>::new();
    for stream in &config.streams {
        if let Some(connection) = config.connection(&stream.connection) {
            let names = names.entry(&connection.vendor).or_default();
            names.push(first_name(stream).into());
        }
    }
    let shared = names
        .into_iter()
        .map(|(vendor, names)| (vendor, names.into()));
    shared.collect()
}

impl Route {
    fn compile(
        config: &Config,
        stream: &Stream,
        endpoint: &Endpoint,
        vendors_streams: Arc<[String]>,
        mistakes: &mut Mistakes,
    ) -> Option<Self> {
        let Endpoint {
            connection,
            destination,
        } = endpoint;
        let contract = destination.contract(stream, mistakes)?;
        let encoder = mistakes.check(&stream.place, destination.encoder(&contract.dialect))?;
        let settings = &stream.settings;
        if encoder.rules().shape == Shape::Queries {
            for name in [
                "aggregate",
                "charges",
                "split",
                "remember",
                "not_before",
                "late",
                "max_rejected",
                "max_growth",
                "max_silence",
            ] {
                settings.refuse(
                    name,
                    "belongs to the stream that bills these records; a query bills nothing",
                    mistakes,
                );
            }
        } else {
            settings.refuse(
                "then",
                "passes on a query's output; for a biller's outcomes use `responses`",
                mistakes,
            );
        }
        let mapping = Mapping::compile(stream, connection, &contract.schema, mistakes)?;
        check_unused(stream, &mapping, mistakes);

        let mut marker_fields = contract
            .schema
            .fields
            .iter()
            .filter(|field| field.role == Role::Marker);
        let users_markers = marker_fields.any(|field| mapping.maps(&field.name));
        let target = |name: &String| {
            let vendor = &config.connection(&config.stream(name)?.connection)?.vendor;
            Some(Target {
                vendor: vendor.clone(),
                stream: name.clone(),
            })
        };
        let (responses_queue, responses_stream) = match &stream.responses {
            Some(Responses::Queue(queue)) => (Some(queue.clone()), None),
            Some(Responses::Stream(name)) => (None, target(name)),
            None => (None, None),
        };
        let plan = Plan {
            vendor: connection.vendor.clone(),
            connection: connection.name.clone(),
            address: destination.address().into(),
            dialect: contract.dialect,
            first_name: first_name(stream).into(),
            key: stream.key.clone(),
            retry: stream.retry,
            on_error: stream.on_error,
            zone: stream.input.timezone.clone(),
            key_definitions: mapping.key_definitions().to_vec(),
            split: stream.split.as_ref().map(|split| split.periods.clone()),
            charges: mapping.charges().to_vec(),
            overwrite: stream.overwrite,
            versioned: settings.get("version").is_some(),
            users_markers,
            max_rejected: stream.max_rejected,
            late: stream.late,
            remember: stream.remember,
            max_growth: stream.max_growth.clone(),
            logs: stream.logs.clone(),
            then: stream.then.as_ref().and_then(target),
            responses_stream,
            responses_queue,
            ..Plan::default()
        };
        Some(Self {
            stream: stream.clone(),
            of_differences: plan
                .accrues()
                .then(|| mapping.of_sent_fields(&contract.schema, &stream.place)),
            mapping,
            fields: contract.schema.fields,
            encoder,
            vendors_streams,
            plan,
        })
    }

    fn take_any_age(&mut self) {
        self.mapping.take_any_age();
        self.plan.remember = None;
    }

    pub fn vendor(&self) -> &str {
        &self.plan.vendor
    }

    pub fn first_name(&self) -> &str {
        &self.plan.first_name
    }

    /// It enriches records, and bills none.
    pub fn is_query(&self) -> bool {
        self.encoder.rules().shape == Shape::Queries
    }

    pub fn accrues(&self) -> bool {
        self.plan.accrues()
    }

    pub(crate) fn mapping_for(&self, plan: &Plan) -> &Mapping {
        let of_differences = self.of_differences.as_ref().filter(|_| plan.is_flush);
        of_differences.unwrap_or(&self.mapping)
    }

    pub fn dialect(&self) -> &str {
        &self.plan.dialect
    }

    /// Those of its aggregates.
    pub(crate) fn periods(&self) -> impl Iterator<Item = &Periods> {
        let charges = self.plan.charges.iter();
        charges.filter_map(|charge| Some(&charge.aggregate.as_ref()?.periods))
    }

    /// A message's own id changes on a redrive, so only key fields can tell a repeat.
    pub fn takes_messages(&self) -> bool {
        matches!(self.stream.key, KeyKind::Fields(_))
    }

    pub(crate) fn plan(&self, now: Timestamp) -> Plan {
        let names = self.vendors_streams.iter();
        Plan {
            siblings: names
                .filter(|name| *name != self.first_name())
                .cloned()
                .collect(),
            not_before: self.stream.not_before.map(|limit| limit.at(now)),
            ..self.plan.clone()
        }
    }
}
