//! A person's word on a held run. The next delivery acts on it.

use super::history::no_run;
use crate::ports::Expect;
use crate::stored::hold::{HoldCause, Word};
use crate::stored::open::Open;
use crate::stored::run::Run;
use crate::{Engine, Error, Result, RunId};

const NOTE_BYTES_MAX: usize = 1000;
/// The worker that held a run writes its document a few more times.
const ATTEMPTS: usize = 5;

/// Held runs that a worker can take up again.
#[derive(Debug)]
pub struct Decided {
    pub vendor: String,
    pub runs: Vec<RunId>,
}

impl Engine {
    /// Lets a held run go, and with it its stream's runs that are held only for the same units and days.
    /// One that waits for a table only tries it again.
    pub async fn resume_run(&self, id: RunId, note: Option<String>) -> Result<Decided> {
        if (note.as_ref()).is_some_and(|note| note.len() > NOTE_BYTES_MAX) {
            return Err(Error::WrongCall(format!(
                "a note takes at most {NOTE_BYTES_MAX} bytes"
            )));
        }
        let word = Word::Resume {
            at: self.now(),
            by: self.person.clone(),
            note,
        };
        let run = self.give_word(id, &word, |_| true).await?;
        let run = run.ok_or_else(|| Error::WrongCall(format!("run {id} is not held")))?;
        let mut days = run.hold.map(|hold| hold.causes).unwrap_or_default();
        days.remove(&HoldCause::BilledByOtherStream);
        let is_alike = |other: &Run| {
            other.is_held()
                && other.plan.first_name == run.plan.first_name
                && other.plan.address == run.plan.address
                && (other.hold.as_ref()).is_some_and(|hold| hold.causes.is_subset(&days))
        };
        let mut runs = vec![id];
        for (other, stored) in Open::read(self.ledger(), &run.plan.vendor).await?.runs {
            if is_alike(&stored.data) && self.give_word(other, &word, &is_alike).await?.is_some() {
                runs.push(other);
            }
        }
        Ok(Decided {
            vendor: run.plan.vendor.clone(),
            runs,
        })
    }

    /// Has a held run refused if it holds the only copy of its records, which become errors.
    /// `None`: it is no such run.
    pub async fn cancel_keeping_records(&self, id: RunId) -> Result<Option<Decided>> {
        if self.find_run(id).await?.is_none() {
            return Ok(None);
        }
        let run = (self.give_word(id, &Word::Cancel, Run::cannot_come_again)).await?;
        Ok(run.map(|run| Decided {
            vendor: run.plan.vendor,
            runs: vec![id],
        }))
    }

    /// `None`: the run is not held, or the word does not apply to it.
    async fn give_word(
        &self,
        id: RunId,
        word: &Word,
        applies: impl Fn(&Run) -> bool,
    ) -> Result<Option<Run>> {
        for _ in 0..ATTEMPTS {
            let (document, stored) = self.find_run(id).await?.ok_or_else(|| no_run(id))?;
            let mut run = stored.data;
            let is_meant = run.is_held() && applies(&run);
            let Some(hold) = run.hold.as_mut().filter(|_| is_meant) else {
                return Ok(None);
            };
            hold.word = Some(word.clone());
            hold.words += 1;
            run.work.reported = None;
            let change = document.put(Expect::Revision(stored.revision), self.random(), &run);
            if self.ledger().commit(&[change]).await? {
                return Ok(Some(run));
            }
        }
        Err(Error::store(
            format_args!("change run {id}"),
            "it keeps changing; try again",
        ))
    }
}
