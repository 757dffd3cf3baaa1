//! Stages a flush: a run whose records are the differences of the aggregates that are due.

use jiff::Timestamp;
use meterpost_formats::{JsonRecords, Layout};

use super::claims::Claims;
use super::rows::RowWriter;
use crate::aggregates::{AggregateStore, Difference, Flush};
use crate::stored::aggregate::{Reach, StreamAggregates};
use crate::stored::manifest::Manifest;
use crate::stored::row::{StagedRow, Treatment, WireForm};
use crate::stored::run::{Origin, Run, Source};
use crate::vendor::Item;
use crate::{Engine, Key, Result, RunId};

impl Engine {
    /// Returns the aggregates as they are once the run is committed. There is no run if nothing is owed.
    /// `note` sees each difference, in the order of their ordinals.
    pub(crate) async fn stage_flush(
        &self,
        id: RunId,
        store: &AggregateStore<'_>,
        before: &StreamAggregates,
        reach: Reach,
        mut note: impl FnMut(&Difference),
    ) -> Result<(StreamAggregates, Option<Run>)> {
        let source = Source {
            name: "flush".into(),
            hash: Key::of("flush", &[id.to_string().as_bytes()]),
            ..Source::default()
        };
        let mut run = self.with_folder(Run::new(
            id,
            &before.stream,
            source,
            Origin::Flush,
            before.plan.clone(),
        ));
        run.tenant = Some(before.tenant);
        let encoder = self.encoder(&run.plan)?;
        let shape = encoder.rules().shape;
        let mut rows = RowWriter::new(self, &run, shape);
        let mut claims = Claims::new(&run, shape);
        let mut manifest = Manifest {
            layouts: vec![Layout::default()],
            ..Manifest::default()
        };

        let mut parser = JsonRecords::new(&[]);

        let mut record = Vec::new();
        let mut packed = Vec::new();

        let mut flush = Flush::begin(store, before, reach).await?;
        while let Some(difference) = flush.next_difference().await? {
            note(&difference);
            let Difference {
                key,
                group,
                start_ms,
                end_ms,
                fault,
                ..
            } = &difference;
            let ordinal = run.tally.records.read as u32;
            let line = u64::from(ordinal) + 1;
            let time =
                |ms| Timestamp::from_millisecond(ms).expect("it was a timestamp when staged");
            let quantity = difference.quantity.to_decimal();

            let item = Item {
                members: group.members.as_bytes(),
                quantity: quantity.unwrap_or_default(),
                start: time(*start_ms),
                end: end_ms.map(time),
                marker: "",
                update: false,
            };
            // Its source record is what is sent, so an error can be fixed in the vendor's terms.
            record.clear();
            encoder.write_record(&item, "", &mut record);
            packed.clear();
            parser.parse(&record, line).pack(&mut packed);
            let treatment = match fault {
                Some(reason) => {
                    manifest
                        .first_rejection
                        .get_or_insert_with(|| reason.clone());
                    manifest.rejected.insert(ordinal);
                    Treatment::Rejected(reason)
                }
                None => {
                    manifest.sendable.insert(ordinal);
                    claims.claim_difference(*key, ordinal, item.start)?;
                    run.widen_span(item.start, item.start);
                    Treatment::Send(WireForm {
                        members: item.members,
                        marker: "",
                        lane: group.lane,
                        group: 0,
                        quantity,
                        start_ms: *start_ms,
                        end_ms: *end_ms,
                        counted: None,
                    })
                }
            };
            let row = StagedRow {
                ordinal,
                line,
                layout: 0,
                key: Some(*key),
                key_values: &[],
                content: run.plan.responses_stream.as_ref().map(|_| *key),
                unit: Some(rows.unit_number(&mut run, &group.unit)),
                raw_quantity: quantity,
                source: &packed,
                treatment,
                part: None,
            };
            rows.push(&mut run, &row)?;
            if rows.has_segments() {
                rows.store_segments().await?;
            }
        }
        let after = flush.finish().await?;
        run.source.records = run.tally.records.read;
        if run.source.records == 0 {
            return Ok((after, None));
        }
        Ok((after, Some(rows.finish(run, manifest, claims).await?)))
    }
}
