//! Makes a run of an announced file, or gives it a `refused` receipt.

use std::time::Duration;

use jiff::Timestamp;
use meterpost_engine::{Arrival, Error, Receipt, Result, Status, Unfinished};
use meterpost_formats::is_skipped;
use rustix::io::Errno;
use tokio::time::Instant;

use super::Function;
use super::fetch::{Fetched, Timed, fetch};
use super::message::{Announced, Pin};
use crate::inbox;
use crate::stack::{FILE_BYTES_MAX, too_large};

/// Left for a receipt, a wake and the batch's reply.
const WRAP_UP: Duration = Duration::from_secs(20);
/// A file is refused for its slowness only from this receive on, as S3 may have been slow.
const SLOW_RECEIVES: u32 = 3;
pub const OUT_OF_TIME: &str = "the invocation's time ran out";

/// The time that one batch has for its files.
#[derive(Clone, Copy)]
pub struct Allowance {
    whole: Duration,
    ends: Instant,
}

impl Allowance {
    pub fn until(deadline: Timestamp) -> Self {
        let left = deadline.duration_since(Timestamp::now());
        let left = Duration::try_from(left).unwrap_or_default();
        let whole = left - WRAP_UP.min(left / 4);
        Self {
            whole,
            ends: Instant::now() + whole,
        }
    }

    fn left(&self) -> Duration {
        self.ends.saturating_duration_since(Instant::now())
    }
}

pub enum Taken {
    Run(Box<Receipt>),
    /// A by-product that holds no usage.
    Skipped,
    /// Other work had used up too much of the invocation's time.
    Postponed,
}

/// A key within a stream's folder.
struct Routed<'a> {
    stream: &'a str,
    key: &'a str,
    /// The part below that folder.
    name: &'a str,
}

impl Function {
    pub(super) async fn take_file(
        &self,
        file: &Announced,
        allowance: Allowance,
        receives: u32,
    ) -> Result<Taken> {
        let routes = file
            .keys
            .iter()
            .filter_map(|key| self.route(&file.bucket, key));
        let routes: Vec<_> = routes.collect();
        let (key, name) = routes.first().map_or_else(
            || (file.keys[0].as_str(), file.keys[0].as_str()),
            |routed| (routed.key, routed.name),
        );
        if is_skipped(name) {
            return Ok(Taken::Skipped);
        }
        let had = allowance.left();
        if had.is_zero() {
            return Ok(Taken::Postponed);
        }
        let (place, upload) = (place(file, key), upload_id(file, key));
        if let Some(receipt) = self.engine.staged_before(&upload).await? {
            if receipt.status == Status::Refused {
                // Its stager may have died before it raised the alarm.
                self.metrics.refused_before(&receipt);
            }
            return Ok(Taken::Run(receipt.into()));
        }
        let reason = if routes.is_empty() {
            self.unrouted(&place)
        } else if file.size > FILE_BYTES_MAX {
            too_large()
        } else {
            let staged = self.stage(file, &routes, &upload, allowance);
            match tokio::time::timeout_at(allowance.ends, staged).await {
                Ok(Ok(Ok(receipt))) => return Ok(Taken::Run(receipt.into())),
                Ok(Ok(Err(reason))) => reason,
                // The disk holds nothing else, so another try would end the same way.
                Ok(Err(error)) if is_out_of_room(&error) => {
                    "reading it fills the function's disk; split it".into()
                }
                Ok(Err(error)) if !allowance.left().is_zero() => return Err(error),
                _ if had < allowance.whole * 9 / 10 => return Ok(Taken::Postponed),
                _ if receives < SLOW_RECEIVES => {
                    return Err(Error::store(format_args!("read {name}"), OUT_OF_TIME));
                }
                _ => format!(
                    "it cannot be read within one invocation ({} s); split it, or raise the stack's Timeout or MemorySize",
                    allowance.whole.as_secs()
                ),
            }
        };
        let arrival = Arrival {
            name,
            place: &place,
            upload: Some(&upload),
            written: None,
            by: None,
        };
        let stream = routes.first().map(|routed| routed.stream);
        let refused = self
            .engine
            .refuse_file(self.vendor, stream, arrival, &reason);
        Ok(Taken::Run(refused.await?.into()))
    }

    /// The inner error says why the file will never be read.
    async fn stage(
        &self,
        file: &Announced,
        routes: &[Routed<'_>],
        upload: &str,
        allowance: Allowance,
    ) -> Result<Result<Receipt, String>> {
        for routed in routes {
            let (source, written, by) = match fetch(&self.stack.aws, file, routed.key).await? {
                Fetched::Whole(source, written, by) => (source, written, by),
                Fetched::Unreadable(reason) => return Ok(Err(reason)),
                Fetched::Gone => continue,
            };
            let arrival = Arrival {
                name: routed.name,
                place: &place(file, routed.key),
                upload: Some(upload),
                written,
                by: by.as_deref(),
            };
            let source = Box::new(Timed {
                source,
                ends: allowance.ends.into_std(),
            });
            let none = Unfinished::default();
            let staged = self
                .engine
                .stage_file(routed.stream, arrival, source, &none);
            return staged.await.map(Ok);
        }
        Ok(Err(
            "it was deleted or replaced before it could be read".into()
        ))
    }

    /// Only what this finds is ever read, whatever a message says and the role allows.
    fn route<'a>(&'a self, bucket: &str, key: &'a str) -> Option<Routed<'a>> {
        self.engine
            .setup()
            .routes
            .iter()
            .find_map(|(stream, route)| {
                let in_inbox = (bucket == self.stack.bucket)
                    .then(|| inbox::name_within(self.vendor, stream, key))
                    .flatten();
                let elsewhere = (route.stream.files.as_ref())
                    .filter(|folder| folder.contains(bucket, key))
                    .map(|folder| &key[folder.prefix.len()..]);
                let name = in_inbox.or(elsewhere)?;
                Some(Routed { stream, key, name })
            })
    }

    fn unrouted(&self, place: &str) -> String {
        let streams: Vec<_> = self.engine.setup().routes.keys().collect();
        format!(
            "{place} belongs to no stream; drop it in s3://{}/{}, where STREAM is one of {}, or name its folder in `files`",
            self.stack.bucket,
            inbox::stream_folder(self.vendor, "STREAM"),
            serde_json::json!(streams)
        )
    }
}

/// Whichever of the download, a reader and a sorter met it, the system's words end up in the error.
fn is_out_of_room(error: &Error) -> bool {
    let text = error.to_string();
    let causes = [Errno::NOSPC, Errno::FBIG];
    causes.iter().any(|cause| text.contains(&cause.to_string()))
}

fn place(file: &Announced, key: &str) -> String {
    format!("s3://{}/{key}", file.bucket)
}

fn upload_id(file: &Announced, key: &str) -> String {
    match &file.pin {
        Pin::Version(version) => inbox::version_id(&file.bucket, key, version),
        Pin::Tag { etag, sequencer } => format!("{etag} at {sequencer} of {}", place(file, key)),
    }
}
