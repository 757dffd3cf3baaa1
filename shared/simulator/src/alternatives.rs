//! A switch for each behaviour that the vendors' documents leave open.
//! The first option is the default.

use serde::{Deserialize, Serialize};

/// Declares a struct of switches, and an enum for each switch.
macro_rules! switches {
    ($(#[$about:meta])* $group:ident { $($(#[$doc:meta])* $field:ident: $name:ident [$first:ident $(, $other:ident)+],)+ }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $group { $($(#[$doc])* pub $field: $name,)+ }

        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
            #[serde(rename_all = "snake_case")]
            pub enum $name { #[default] $first, $($other,)+ }

            impl $name {
                pub const ALL: &[Self] = &[Self::$first, $(Self::$other,)+];
            }
        )+

        impl $group {
            pub fn random(seed: u64) -> Self {
                let mut rng = fastrand::Rng::with_seed(seed);
                Self { $($field: $name::ALL[rng.u32(..$name::ALL.len() as u32) as usize],)+ }
            }
        }
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Alternatives {
    /// A stored write shows in look-ups after a random time up to this.
    pub lag_ms: u64,
    /// Every write takes this much longer to show, as when look-ups go to a copy that is behind.
    pub backlog_ms: u64,
    pub tenant: Tenant,
    pub zuora: Zuora,
    pub gotransverse: Gotransverse,
    pub sap: Sap,
}

impl Alternatives {
    /// Picks every vendor behaviour. It leaves `tenant` alone, because a client must be
    /// configured to match that; [`Tenant::random`] picks one.
    pub fn random(seed: u64, max_lag: std::time::Duration) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let max_lag_ms = u64::try_from(max_lag.as_millis()).unwrap_or(u64::MAX);
        Self {
            lag_ms: if rng.bool() {
                rng.u64(..=max_lag_ms)
            } else {
                0
            },
            backlog_ms: 0,
            tenant: Tenant::default(),
            zuora: Zuora::random(rng.u64(..)),
            gotransverse: Gotransverse::random(rng.u64(..)),
            sap: Sap::random(rng.u64(..)),
        }
    }
}

switches! {
    /// What a Zuora tenant has switched on.
    Tenant {
        /// Whether the Usage API has `UniqueKey`.
        unique_key: UniqueKeyFeature [Enabled, Missing],
        /// Object Query filters only on indexed custom fields.
        custom_fields: CustomFields [Indexed, Unindexed, Missing],
        /// With it, late usage is billed in the next cycle, and a unit that is on no charge is refused.
        unbilled_usage: UnbilledUsage [Off, On],
        /// Whether the user may query subscriptions.
        catalog: CatalogAccess [Allowed, Denied],
    }
}

switches! {
    Zuora {
        /// A repeated `UniqueKey` on the Usage API.
        duplicate_key: DuplicateKey [DuplicateValue, InvalidValue, OldId, Overwrite, SecondRecord],
        /// Which of 401, 429 and 5xx are replayed under an idempotency key.
        cached_failures: CachedFailures [ServerErrors, All, None],
        /// The same idempotency key with another body.
        other_body: OtherBody [OldReply, Refused, RunsAgain],
        /// An idempotency key after its request got a 504.
        key_after_timeout: KeyAfterTimeout [ConflictThenReply, TimeoutReplayed, Freed, ConflictWithResult],
        /// `UniqueKey` without the WSDL version or the feature.
        unavailable_key: UnavailableKey [Dropped, InvalidField],
        /// Where a unique key must be unique.
        key_scope: UniqueKeyScope [Tenant, Account],
        /// How unique keys are compared.
        key_case: UniqueKeyCase [Blind, Exact],
        /// A ZOQL or Object Query filter on `UniqueKey`.
        key_filter: KeyFilter [Refused, Works],
        /// More than 50 objects in a call.
        over_fifty: OverFifty [Fault500, Fault400, EveryRowFails],
        /// A value in one row that cannot be parsed.
        unparsable: Unparsable [CallFaults, RowError],
        /// `Z`, or six and more fraction digits.
        unusual_times: UnusualTimes [Accepted, Refused],
        /// Fractions of a second.
        fractions: Fractions [Dropped, Kept],
        /// How the Usage API compares a unit with `Options::units`.
        unit_case: UnitCase [Exact, Ignored],
        /// A quantity below zero.
        negative_quantity: NegativeQuantity [Accepted, Refused],
        /// A quantity with over nine decimals.
        long_decimals: LongDecimals [Rounded, Refused],
        /// Records in an Active Rating bulk call.
        bulk_maximum: BulkMaximum [Fifty, Hundred, Thousand, Unlimited],
        /// What a failed Active Rating bulk call stores.
        bulk_failure: BulkFailure [Nothing, EarlierRows, GoodRows],
        /// Which bad rows a failed Active Rating bulk call names.
        bulk_errors: BulkErrors [First, All],
        /// Active Rating's custom field names: with `__c` or without.
        custom_names: CustomNames [Suffixed, Bare],
        /// A call to the API that the tenant does not have.
        wrong_api: WrongApi [Refused, NeverBilled],
        /// The forms of id that `Zuora-Entity-Ids` takes.
        entity_ids: EntityIds [EitherForm, HexOnly],
        /// A missing or unknown entity.
        bad_entity: BadEntity [BadRequest, Unauthorized, SuccessFalse],
        /// A wrong client secret.
        wrong_secret: WrongSecret [Unauthorized, BadRequest],
        /// How ZOQL compares text.
        zoql_case: ZoqlCase [Exact, Blind],
        /// How look-ups spell a record's account: the tenant's own spelling may differ in case.
        account_spelling: AccountSpelling [AsSent, LowerCase],
        /// A quantity in look-ups, which may be rounded to `Options::unit_places`.
        shown_quantity: ShownQuantity [AsSent, RoundedUp, RoundedDown],
        /// The `RbeStatus` of usage on no invoice. A prepaid balance makes it processed early.
        uninvoiced_status: UninvoicedStatus [Pending, Processed, Starred],
        /// What shuts a caller out during an outage: the network, or a list of allowed addresses.
        shut_out: ShutOut [NoConnection, AddressFault500, AddressFault400],
        /// Active Rating's reply to a bulk call with one record.
        lone_reply: LoneReply [InData, Bare],
        /// `ChargedThroughDate` on a segment that the invoices have passed.
        earlier_segments: EarlierSegments [OwnEnd, Null, Latest],
        /// The unique key of a deleted record.
        deleted_key: DeletedKey [Free, Taken],
        /// The code for a record that is billed, or deleted already.
        refusal_code: RefusalCode [ByCause, CannotDelete, InvalidValue],
        /// Deleting usage that is processed and on no invoice.
        provisional_deletion: ProvisionalDeletion [Works, Refused],
        /// `success` in Active Rating's reply to a deletion.
        deleted_reply: DeletedReply [Boolean, Text],
    }
}

switches! {
    Gotransverse {
        /// The status of a bulk call that went through.
        success_status: SuccessStatus [Ok, Created],
        /// A duplicate under `FAIL_ON_EXISTING`.
        duplicate: Duplicate [Erred, Unprocessable, Conflict, BadRequest],
        /// An unknown SRID or unit.
        bad_event: BadEvent [Erred, Unprocessable, Conflict, BadRequest],
        /// What a refused request stores.
        refused_request: RefusedRequest [Nothing, EarlierEvents, GoodEvents],
        /// The error fields of an erred event.
        error_fields: ErrorFields [CodeAndMessage, Nested, MessageOnly, None],
        /// The code given to a duplicate.
        duplicate_code: DuplicateCode [AlreadyExists, General, None],
        /// An empty `rated_events` or `erred_events`.
        empty_lists: EmptyLists [Empty, Absent, Null],
        /// The order of results.
        result_order: ResultOrder [AsSent, Any],
        /// Where a key must be unique.
        key_scope: KeyScope [Tenant, Srid, OpenPeriods],
        /// How keys are compared; the short forms hold 50 characters, the others 255.
        key_comparison: KeyComparison [Exact, CaseBlind, ShortRefused, ShortCut],
        /// An event without one or both key fields.
        missing_key: MissingKey [Unchecked, CountsAsValue],
        /// The same key twice in a request.
        repeated_key: RepeatedKey [SecondIsDuplicate, Refused, LastWins],
        /// The same key in two concurrent requests.
        concurrent_key: ConcurrentKey [OneWins, ServerError, BothStored],
        /// Overwriting a billed event.
        overwrite_billed: OverwriteBilled [Erred, Refused, SecondEvent],
        /// The old event, when its replacement fails.
        failed_overwrite: FailedOverwrite [OldStays, OldVoided],
        /// The key of a voided event.
        voided_key: VoidedKey [Free, Taken],
        /// An event before `Options::closed_before`.
        billed_period: BilledPeriod [Erred, Moved],
        /// A look-up that finds nothing.
        no_match: NoEvents [Empty, NotFound],
        /// A look-up without a required parameter.
        missing_parameter: MissingParameter [Unprocessable, BadRequest],
        /// `filter=reference_id IN (…)`.
        in_filter: InFilter [Refused, Works],
        /// `number01`, `number1` or both.
        number_fields: NumberFields [Both, Padded, Unpadded],
        /// A field that the API does not have.
        unknown_field: UnknownField [Ignored, BadRequest, Unprocessable],
        /// No events or over 50, no mode, bad JSON.
        malformed: Malformed [Unprocessable, BadRequest],
        /// A time without an offset.
        local_time: LocalTime [TenantZone, Utc, Refused],
        /// `Z` and fractions of a second.
        fractions: EventFractions [Dropped, Kept, Refused],
        /// Amounts; rounding is to five places.
        amounts: Amounts [Exact, Rounded, PositiveOnly],
        /// The body of 401 and 403.
        denied_body: DeniedBody [CodeAndMessage, Error, Text],
        /// Whether `Limits::gotransverse_per_second` applies.
        rate_limit: EventRateLimit [None, WithRetryAfter, WithoutRetryAfter],
        /// A second request in flight for one SRID.
        parallel_srid: ParallelSrid [Queued, Conflict, ServerError],
        /// `closed` in a look-up that names no account.
        closed_alone: ClosedAlone [Works, Ignored, Refused, MatchesNothing],
        /// Whether `simulate/bulk` compares keys with those of stored events.
        simulated_keys: SimulatedKeys [Checked, Unchecked],
        /// What a void does if one of its events is billed or unknown. The last voids the others, and succeeds.
        failed_void: FailedVoid [Nothing, EarlierEvents, GoodEvents, Unreported],
        /// The reply to a void.
        void_reply: VoidReply [Events, Empty],
    }
}

switches! {
    Sap {
        /// Whether `Limits::sap_per_second` applies.
        rate_limit: SapRateLimit [None, WithRetryAfter, WithoutRetryAfter],
        /// An unknown parameter, outside bills.
        unknown_parameter: UnknownParameter [Refused, Ignored],
        /// `$filter`, outside bills.
        filter: SapFilter [Refused, Works, Ignored],
        /// How usage records are filtered.
        usage_filters: UsageFilters [Parameters, Filter, OneRequired],
        /// Subscriptions by `technicalResourceId`.
        by_resource: ByResource [NoFilter, Parameter],
        /// The page size of subscriptions and usage records, when none is asked for.
        default_page: DefaultPage [Ten, Twenty, Forty],
        /// The largest page, outside bills.
        largest_page: LargestPage [Hundred, Thousand],
        /// A `pageSize` above the largest.
        oversized_page: OversizedPage [Refused, Cut],
        /// No match, or a page past the end.
        no_match: NoRows [Empty, NoContent, NotFound],
        /// Count headers, outside bills.
        count_headers: CountHeaders [Sent, OnRequest],
        /// The order of an unsorted list, outside bills.
        order: ListOrder [Stable, Shifting],
        /// Error bodies, outside bills.
        error_body: ErrorBody [Full, MessageOnly, Empty, Html],
        /// What names one subscription.
        subscription_id: SubscriptionId [UuidOrDocumentId, UuidOnly],
        /// The case of UUIDs in requests.
        uuid_case: UuidCase [Ignored, Exact],
        /// A subscription's `snapshots`.
        snapshots: Snapshots [OldestFirst, NewestFirst, CurrentOnly, AbsentInLists],
        /// `$filter` together with the bills' deprecated parameters.
        mixed_filters: MixedFilters [Refused, BothApply],
        /// A URL over 8 KB.
        long_url: LongUrl [TooLong, BadRequest],
        /// The body of a refused token call.
        bad_credentials: BadCredentials [Described, NoBody],
        /// A form-encoded id and secret inside Basic.
        encoded_basic: EncodedBasic [Refused, Accepted],
        /// The fields of `corporateInfo`.
        corporate_info: CorporateInfo [Company, Other],
    }
}
