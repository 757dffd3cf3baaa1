//! Stages records that are in the vendor's terms already: a flush's differences, or a correction's offsets.

use std::sync::Arc;

use meterpost_formats::{JsonRecords, Layout};

use super::claims::Claims;
use super::rows::RowWriter;
use crate::aggregates::{AggregateStore, Difference, Flush};
use crate::stored::aggregate::{Reach, StreamAggregates};
use crate::stored::manifest::Manifest;
use crate::stored::row::{StagedRow, Treatment, WireForm};
use crate::stored::run::{Origin, Run, Source};
use crate::vendor::Encode;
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
        let mut writer = self.difference_writer(run)?;
        let mut flush = Flush::begin(store, before, reach).await?;
        while let Some(difference) = flush.next_difference().await? {
            note(&difference);
            let Difference { key, group, .. } = &difference;
            let wire = WireForm {
                members: group.members.as_bytes(),
                marker: "",
                lane: group.lane,
                group: 0,
                quantity: difference.quantity.to_decimal(),
                start_ms: difference.start_ms,
                end_ms: difference.end_ms,
                counted: None,
            };
            let fault = difference.fault.as_deref();
            writer.push(*key, &[], wire, &group.unit, fault).await?;
        }
        Ok((flush.finish().await?, writer.finish().await?))
    }

    pub(crate) fn difference_writer(&self, run: Run) -> Result<DifferenceWriter> {
        let encoder = self.encoder(&run.plan)?;
        let shape = encoder.rules().shape;
        Ok(DifferenceWriter {
            rows: RowWriter::new(self, &run, shape),
            claims: Claims::new(&run, shape),
            manifest: Manifest {
                layouts: vec![Layout::default()],
                ..Manifest::default()
            },
            parser: JsonRecords::new(&[]),
            record: Vec::new(),
            packed: Vec::new(),
            encoder,
            run,
        })
    }
}

pub struct DifferenceWriter {
    run: Run,
    encoder: Arc<dyn Encode>,
    rows: RowWriter,
    claims: Claims,
    manifest: Manifest,
    parser: JsonRecords,
    record: Vec<u8>,
    packed: Vec<u8>,
}

impl DifferenceWriter {
    /// Without `key_values`, people know it by its marker. `fault` says why it cannot be sent.
    pub async fn push(
        &mut self,
        key: Key,
        key_values: &[u8],
        wire: WireForm<'_>,
        unit: &str,
        fault: Option<&str>,
    ) -> Result<()> {
        let Self { run, manifest, .. } = self;
        let ordinal = run.tally.records.read as u32;
        let line = u64::from(ordinal) + 1;
        let quantity = wire.quantity;
        let item = wire.item("");
        // Its source record is what is sent, so an error can be fixed in the vendor's terms.
        self.record.clear();
        self.encoder.write_record(&item, "", &mut self.record);
        self.packed.clear();
        self.parser.parse(&self.record, line).pack(&mut self.packed);
        let treatment = match fault {
            Some(reason) => {
                (manifest.first_rejection).get_or_insert_with(|| reason.into());
                manifest.rejected.insert(ordinal);
                Treatment::Rejected(reason)
            }
            None => {
                manifest.sendable.insert(ordinal);
                (self.claims).claim_difference(key, ordinal, item.start)?;
                run.widen_span(item.start, item.start);
                Treatment::Send(wire)
            }
        };
        let row = StagedRow {
            ordinal,
            line,
            layout: 0,
            key: Some(key),
            key_values,
            content: run.plan.responses_stream.as_ref().map(|_| key),
            unit: Some(self.rows.unit_number(run, unit)),
            raw_quantity: quantity,
            source: &self.packed,
            treatment,
            part: None,
        };
        self.rows.push(run, &row)?;
        if self.rows.has_segments() {
            self.rows.store_segments().await?;
        }
        Ok(())
    }

    /// There is no run without a record.
    pub async fn finish(mut self) -> Result<Option<Run>> {
        self.run.source.records = self.run.tally.records.read;
        if self.run.source.records == 0 {
            return Ok(None);
        }
        let finished = self.rows.finish(self.run, self.manifest, self.claims);
        finished.await.map(Some)
    }
}
