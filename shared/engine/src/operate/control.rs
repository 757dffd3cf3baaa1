//! A person's orders. Each changes the ledger, and the next delivery acts on it.

use super::history::no_run;
use crate::ports::Expect;
use crate::stored::Numbers;
use crate::stored::open::{Open, Stop};
use crate::stored::run::{Phase, Resolution, Run};
use crate::{Engine, Error, Receipt, Result, RunId};

/// A resolution stands in its run's document, of which DynamoDB holds 400 KB.
const RESOLUTION_BYTES_MAX: usize = 100_000;

impl Engine {
    /// Lifts a stream's stop, and returns it if there was one.
    pub async fn resume(&self, stream: &str) -> Result<Option<Stop>> {
        let route = self.setup.route(stream)?;
        let mut stops = Open::read_head(self.ledger(), route.vendor()).await?.stops;
        stops.retain(|stop| stop.first_name == route.first_name());
        if !stops.is_empty() {
            let changes: Vec<_> = stops
                .iter()
                .map(|stop| stop.document(route.vendor()).delete(Expect::Anything))
                .collect();
            self.ledger().commit(&changes).await?;
        }
        Ok(stops.pop())
    }

    /// Opens a closed run again, to settle its records in doubt. Nothing of it is sent.
    pub async fn resolve(&self, id: RunId, resolution: Resolution) -> Result<Receipt> {
        let json = serde_json::to_vec(&resolution).expect("a resolution is text");
        if json.len() > RESOLUTION_BYTES_MAX {
            return Err(Error::WrongCall(format!(
                "one `resolve` takes {RESOLUTION_BYTES_MAX} bytes of markers and note, or about 2,000 markers; give them in several"
            )));
        }
        let (document_id, stored) = self.find_run(id).await?.ok_or_else(|| no_run(id))?;
        let mut run = stored.data.clone();
        let cannot = |why: &str| Err(Error::WrongCall(format!("run {id} {why}")));
        if run.phase != Phase::Closed {
            return cannot("is not finished; resolve it once it is");
        }
        if run.tally.records.in_doubt == 0 {
            return cannot("has no records in doubt");
        }
        if let Some(advice) = run.way_on() {
            return cannot(&format!("cannot be resolved: {advice}"));
        }
        run.work.unopened = Numbers(self.windows_in_doubt(&run).await?.into_iter().collect());
        (run.phase, run.resolution, run.reopenings) =
            (Phase::Active, Some(resolution), run.reopenings + 1);
        let changes = [
            document_id.put(
                Expect::Revision(stored.revision),
                self.random(),
                &stored.data,
            ),
            Run::open_document(&run.plan.vendor, id).put(Expect::Absent, self.random(), &run),
        ];
        if !self.ledger().commit(&changes).await? {
            return cannot("is being resolved already");
        }
        Ok(run.receipt(self.now()))
    }
}
