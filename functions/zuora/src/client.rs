//! Hands each call to the API that its run uses.

use std::collections::BTreeSet;

use async_trait::async_trait;
use bytes::Bytes;
use meterpost_engine::vendor::{
    Attempt, Call, Catalog, Delivered, Finding, Listing, Page, Parcel, Presence, ReadBack, Trouble,
    Usage, Withdraw,
};
use meterpost_http::{Session, unanswered};

use crate::{catalog::Cache, dialect::Dialect, rating::RatingApi, usage::UsageApi, zoql::Actions};

pub struct Client {
    pub session: Session,
    pub base: String,
    /// As configured now. A parcel names its own.
    pub marker_field: String,
    pub checks_catalog: bool,
    pub catalog: Cache,
}

enum Api<'a> {
    Usage(UsageApi<'a>),
    Rating(RatingApi<'a>),
}

impl Client {
    fn api<'a>(&'a self, dialect: &str, marker_field: &'a str) -> Result<Api<'a>, Trouble> {
        let Self { session, base, .. } = self;
        Ok(match dialect.parse().map_err(Trouble::Blocked)? {
            Dialect::Usage { wsdl } => Api::Usage(UsageApi {
                actions: Actions {
                    session,
                    base,
                    wsdl,
                    for_catalog: false,
                },
                marker_field,
            }),
            Dialect::ActiveRating => Api::Rating(RatingApi { session, base }),
        })
    }
}

#[async_trait]
impl Call for Client {
    async fn identify(&self) -> Result<String, Trouble> {
        let tenant = self.session.identify().await?;
        self.catalog.keep_only(&tenant);
        Ok(tenant)
    }

    async fn probe(&self, dialect: Option<&str>) -> Result<(), Trouble> {
        self.session.forget().await;
        match dialect
            .map(|dialect| self.api(dialect, &self.marker_field))
            .transpose()?
        {
            Some(Api::Usage(api)) => api.check_marker_field().await,
            Some(Api::Rating(api)) => api.probe().await,
            // Which API the tenant has is not known, so the login is all that can be tried.
            None => self.session.check().await,
        }
    }

    async fn send(&self, parcel: Parcel<'_>, body: Bytes, idempotency_key: &str) -> Attempt {
        let sent = match self.api(parcel.dialect, parcel.marker_field) {
            Ok(Api::Usage(api)) => api.send(parcel.items, body, idempotency_key).await,
            Ok(Api::Rating(api)) => api.send(parcel.items.len(), body).await,
            Err(trouble) => Err(unanswered(trouble)),
        };
        sent.unwrap_or_else(|unanswered| unanswered)
    }

    fn read_back(&self) -> Option<&dyn ReadBack> {
        Some(self)
    }

    fn withdrawals(&self) -> Option<&dyn Withdraw> {
        Some(self)
    }

    fn catalog(&self) -> Option<&dyn Catalog> {
        self.checks_catalog.then_some(self)
    }
}

#[async_trait]
impl ReadBack for Client {
    async fn find(&self, parcel: Parcel<'_>) -> Result<Vec<Finding>, Trouble> {
        match self.api(parcel.dialect, parcel.marker_field)? {
            Api::Usage(api) => api.find(parcel.items).await,
            Api::Rating(api) => api.find(parcel.items).await,
        }
    }

    async fn copies(&self, parcel: Parcel<'_>) -> Result<Vec<Vec<Usage>>, Trouble> {
        match self.api(parcel.dialect, parcel.marker_field)? {
            Api::Usage(api) => api.copies(parcel.items).await,
            Api::Rating(_) => Err(Trouble::Impossible("its markers are unique".into())),
        }
    }

    async fn list(&self, listing: &Listing<'_>, cursor: Option<&str>) -> Result<Page, Trouble> {
        let page = match self.api(listing.dialect, listing.marker_field)? {
            Api::Usage(api) => api.list(listing, cursor).await?,
            Api::Rating(api) => api.list(listing, cursor).await?,
        };
        Ok(meterpost_http::books::narrow(page, listing))
    }

    async fn invoiced(&self, dialect: &str, ids: &[&str]) -> Result<BTreeSet<String>, Trouble> {
        match self.api(dialect, &self.marker_field)? {
            Api::Usage(api) => api.invoiced(ids).await,
            Api::Rating(_) => Err(Trouble::Impossible("Active Rating gave no status".into())),
        }
    }
}

#[async_trait]
impl Withdraw for Client {
    fn records_max(&self, dialect: &str) -> usize {
        match dialect.parse() {
            Ok(Dialect::Usage { .. }) => 50,
            _ => 1,
        }
    }

    async fn inspect(
        &self,
        dialect: &str,
        records: &[Delivered<'_>],
        with_billing: bool,
    ) -> Result<Vec<Presence>, Trouble> {
        match self.api(dialect, &self.marker_field)? {
            Api::Usage(api) => api.inspect(records, with_billing).await,
            Api::Rating(api) => api.inspect(records).await,
        }
    }

    async fn withdraw(&self, dialect: &str, ids: &[&str]) -> Attempt {
        let sent = match self.api(dialect, &self.marker_field) {
            Ok(Api::Usage(api)) => api.delete(ids).await,
            Ok(Api::Rating(api)) => api.delete(ids[0]).await,
            Err(trouble) => Err(unanswered(trouble)),
        };
        sent.unwrap_or_else(|unanswered| unanswered)
    }
}
