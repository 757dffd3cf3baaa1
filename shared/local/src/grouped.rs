//! Does the jobs that wait at one time together, so that they share their syncs of the disk.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use meterpost_engine::{Error, Result};
use tokio::sync::oneshot;

type Waiting<Job, Done> = Vec<(Job, oneshot::Sender<Result<Done>>)>;

/// `None` while no task is working them off.
pub struct Grouped<Job, Done>(Mutex<Option<Waiting<Job, Done>>>);

impl<Job: Send + 'static, Done: Send + 'static> Grouped<Job, Done> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(None)))
    }

    /// `work` gives each job's result, in order. Any caller's may be the one that does this job.
    pub async fn run(
        self: &Arc<Self>,
        job: Job,
        work: impl Fn(Vec<Job>) -> Vec<Result<Done>> + Clone + Send + 'static,
    ) -> Result<Done> {
        let (result, done) = oneshot::channel();
        let is_idle = {
            let mut waiting = self.waiting();
            let is_idle = waiting.is_none();
            waiting.get_or_insert_default().push((job, result));
            is_idle
        };
        if is_idle {
            tokio::spawn(self.clone().work_off(work));
        }
        done.await
            .map_err(|cause| Error::store("use the state folder", cause))?
    }

    /// A task of the callers' own thread, so it takes a group only once they have all had their turn.
    async fn work_off(
        self: Arc<Self>,
        work: impl Fn(Vec<Job>) -> Vec<Result<Done>> + Clone + Send + 'static,
    ) {
        while let Some(group) = self.next_group() {
            let (jobs, callers): (Vec<_>, Vec<_>) = group.into_iter().unzip();
            let work = work.clone();
            // After a panic there are no results, and each caller gets an error.
            let results = tokio::task::spawn_blocking(move || work(jobs)).await;
            for (caller, result) in callers.into_iter().zip(results.unwrap_or_default()) {
                drop(caller.send(result));
            }
        }
    }

    fn next_group(&self) -> Option<Waiting<Job, Done>> {
        let mut waiting = self.waiting();
        let group = waiting.take().filter(|group| !group.is_empty())?;
        *waiting = Some(Vec::new());
        Some(group)
    }

    fn waiting(&self) -> MutexGuard<'_, Option<Waiting<Job, Done>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
