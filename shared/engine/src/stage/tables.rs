//! Gives a stream's mapping the current version of its tables in S3.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use crate::lock::lock;
use crate::setup::CachedRoute;
use crate::{Engine, Error, Result, Route};

/// A route that is fit to stage with.
pub enum CurrentRoute<'a> {
    Configured(&'a Route),
    WithTables(Arc<Route>),
}

impl Deref for CurrentRoute<'_> {
    type Target = Route;

    fn deref(&self) -> &Route {
        match self {
            Self::Configured(route) => route,
            Self::WithTables(route) => route,
        }
    }
}

impl Engine {
    /// The error says which table is missing or faulty.
    pub(crate) async fn current_route<'a>(&self, route: &'a Route) -> Result<CurrentRoute<'a>> {
        let tables = route.stream.tables_in_s3();
        if tables.is_empty() {
            return Ok(CurrentRoute::Configured(route));
        }
        let (name, port) = (&route.stream.name, &self.ports.tables);
        let mut versions = BTreeMap::new();
        let is_cached = lock(&self.routes).contains_key(name);
        if is_cached {
            for table in &tables {
                versions.insert(table.to_string(), port.version(table).await?);
            }
        }
        {
            let mut cache = lock(&self.routes);
            if let Some(cached) = cache.get(name).filter(|cached| cached.versions == versions) {
                return cached.route.clone().map(CurrentRoute::WithTables);
            }
            // Two versions may not fit in memory.
            cache.remove(name);
        }

        let mut contents = BTreeMap::new();
        for table in &tables {
            let (version, content) = port.read(table).await?;
            versions.insert(table.to_string(), version);
            contents.insert(table.to_string(), Arc::from(&*content));
        }
        let route = (self.setup.with_tables(route, contents, versions.clone()))
            .map(Arc::new)
            .map_err(Error::Store);
        let cached = CachedRoute {
            versions,
            route: route.clone(),
        };
        lock(&self.routes).insert(name.clone(), cached);
        route.map(CurrentRoute::WithTables)
    }
}
