//! A fresh state folder, and simulated tenants for the command or its peer to bill.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use meterpost_simulator::{Latency, Limits, Options, Server, Simulator};
use serde_json::Value;
use tempfile::TempDir;

use crate::process::{Ended, Used, binary, finish, measured, peer};
use crate::streams::STREAM;

pub struct Laptop {
    pub vendors: Simulator,
    pub folder: TempDir,
    pub program: PathBuf,
    server: Server,
}

/// Tenants that answer after `latency_ms`, have no quotas, and keep only totals.
pub fn tenants(latency_ms: u64) -> Options {
    Options {
        latency: Latency::all(latency_ms),
        limits: Limits {
            zuora_per_minute: u64::MAX,
            zuora_per_hour: u64::MAX,
            zuora_per_day: u64::MAX,
            ..Limits::default()
        },
        sap_customers: 10_000,
        keep_books: false,
        ..Options::default()
    }
}

impl Laptop {
    /// With default settings, and tenants that answer at once.
    pub async fn new(streams: &str) -> Result<Self> {
        Self::with(tenants(0), None, streams).await
    }

    pub async fn with(options: Options, concurrency: Option<u64>, streams: &str) -> Result<Self> {
        let (vendors, folder) = (Simulator::new(options), tempfile::tempdir()?);
        let server = vendors.serve(0).await?;
        let limit = concurrency.map_or(String::new(), |limit| format!(", concurrency: {limit}"));
        let connections = ["zuora", "gotransverse", "sap"]
            .into_iter()
            .filter(|vendor| streams.contains(&format!("connection: {vendor}")))
            .map(|vendor| {
                format!(
                    "  {vendor}: {{ type: {vendor}, url: '{}', timezone: UTC{limit} }}\n",
                    server.url()
                )
            });
        let yaml = format!(
            "connections:\n{}streams:\n{streams}",
            String::from_iter(connections)
        );
        std::fs::write(folder.path().join("meterpost.yaml"), yaml)?;
        Ok(Self {
            vendors,
            folder,
            program: binary("meterpost")?,
            server,
        })
    }

    pub fn reconfigure(&self, from: &str, to: &str) -> Result<()> {
        let path = self.folder.path().join("meterpost.yaml");
        let yaml = std::fs::read_to_string(&path)?;
        ensure!(yaml.contains(from), "the configuration lacks `{from}`");
        Ok(std::fs::write(path, yaml.replace(from, to))?)
    }

    async fn execute(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Ended> {
        let secrets = [
            ("METERPOST_SECRET_ZUORA", self.vendors.zuora_secret()),
            (
                "METERPOST_SECRET_GOTRANSVERSE",
                self.vendors.gotransverse_secret(),
            ),
            (
                "METERPOST_SECRET_SAP",
                self.vendors.sap_secret(&self.server.url()),
            ),
        ];
        let mut command = measured(words)?;
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        finish(command.envs(secrets).current_dir(&self.folder)).await
    }

    pub async fn command(&self, words: &[&str], files: &[&Path]) -> Result<Ended> {
        let words = words.iter().map(Path::new).chain(files.iter().copied());
        self.execute([self.program.as_path()].into_iter().chain(words))
            .await
    }

    /// Runs files, in which so many records must meet this outcome at their last stream.
    pub async fn run(&self, files: &[&Path], records: u64, outcome: &str) -> Result<Used> {
        let booked_before = booked(&self.vendors);
        let ended = self.command(&["run", "--json", STREAM], files).await?;
        let receipts = ended.output.lines().map(serde_json::from_str::<Value>);
        let receipts: Vec<_> = receipts.collect::<Result<_, _>>()?;
        let last = receipts
            .iter()
            .filter(|receipt| receipt["children"][0].is_null());
        let met: u64 = last
            .filter_map(|receipt| receipt["records"][outcome].as_u64())
            .sum();
        ensure!(
            met == records,
            "{met} of {records} are {outcome}: {:.2000}{:.2000}",
            ended.output,
            ended.errors
        );
        ensure!(
            ["delivered", "accrued"].contains(&outcome) || booked(&self.vendors) == booked_before,
            "something was billed"
        );
        let violations = self.vendors.violations();
        ensure!(violations.is_empty(), "{violations:?}");
        Ok(ended.used)
    }

    /// Runs a Python peer, which must bill so many records.
    pub async fn run_peer(
        &self,
        script: &str,
        file: &Path,
        option: Option<&str>,
        records: u64,
    ) -> Result<Used> {
        let mut words = peer("benchmark", script).to_vec();
        words.extend([self.server.url().into(), file.into()]);
        words.extend(option.map(Into::into));
        let ended = self.execute(words).await?;
        ensure!(
            ended.output.trim() == records.to_string(),
            "the peer failed: {}{}",
            ended.output,
            ended.errors
        );
        Ok(ended.used)
    }
}

/// Records in the tenants' books.
pub fn booked(vendors: &Simulator) -> u64 {
    let totals = vendors
        .totals()
        .into_values()
        .flat_map(|units| units.into_values());
    totals.map(|total| total.records).sum()
}
