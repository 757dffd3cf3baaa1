//! A folder, a simulator, and the command run between them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use meterpost_core::Sum;
use meterpost_simulator::{Options, Server, Simulator};
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

/// `URL` stands for the simulator's address.
const CONNECTIONS: &str = "\
connections:
  zuora: { type: zuora, url: URL, timezone: UTC, settle: 50ms }
  gotransverse: { type: gotransverse, url: URL, timezone: UTC, settle: 50ms }
  sap: { type: sap, url: URL/api }
";

pub struct Bench {
    pub simulator: Simulator,
    pub url: String,
    folder: TempDir,
    _server: Server,
    _runtime: Runtime,
}

impl Bench {
    pub fn new() -> Self {
        Self::with(Options::default())
    }

    pub fn with(options: Options) -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let simulator = Simulator::new(options);
        let server = runtime.block_on(simulator.serve(0)).unwrap();
        Self {
            simulator,
            url: server.url(),
            folder: TempDir::new().unwrap(),
            _server: server,
            _runtime: runtime,
        }
    }

    /// Writes `meterpost.yaml`: a connection named after each vendor, and these streams.
    pub fn streams(&self, streams: &str) {
        self.config(&format!("{CONNECTIONS}streams:\n{streams}"));
    }

    /// Writes all of `meterpost.yaml`. `URL` stands for the simulator's address.
    pub fn config(&self, text: &str) {
        self.write("meterpost.yaml", text.replace("URL", &self.url));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Runs `meterpost` with these words, which are split as a shell would.
    pub fn run(&self, words: &str) -> Ran {
        self.command(words).output().unwrap().into()
    }

    /// Runs a file through the stream `usage`, and gives the receipt's [`outcomes`].
    #[track_caller]
    pub fn deliver(&self, file: &str, exit: i32) -> String {
        let ran = self.run(&format!("run usage {file} --json"));
        outcomes(&ran.exits(exit).receipt())
    }

    pub fn spawn(&self, words: &str) -> Child {
        self.command(words).spawn().unwrap()
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_meterpost"));
        command.args(shlex::split(words).unwrap());
        command
    }

    /// Its environment holds the simulator's secrets and no way to AWS.
    pub fn program(&self, program: &str) -> Command {
        let simulator = &self.simulator;
        let mut command = Command::new(program);
        command
            .current_dir(self.folder.path())
            .env_clear()
            .env("HOME", self.folder.path())
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .env("AWS_ACCESS_KEY_ID", "dummy")
            .env("AWS_SECRET_ACCESS_KEY", "dummy")
            .env("AWS_ENDPOINT_URL", &self.url)
            .env("METERPOST_SECRET_ZUORA", simulator.zuora_secret())
            .env(
                "METERPOST_SECRET_GOTRANSVERSE",
                simulator.gotransverse_secret(),
            )
            .env("METERPOST_SECRET_SAP", simulator.sap_secret(&self.url))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    /// The files under a folder of the state folder, in order.
    pub fn state_files(&self, folder: &str) -> Vec<PathBuf> {
        files_under(&self.path(".meterpost").join(folder))
    }

    /// The JSON lines in all files under a folder of the state folder, such as `logs/usage/Error`.
    pub fn state_lines(&self, folder: &str) -> Vec<Value> {
        let texts = self.state_files(folder).into_iter().map(fs::read_to_string);
        texts.flat_map(|text| json_lines(&text.unwrap())).collect()
    }

    /// The records in a log, such as `usage/Error`, by their line in the source.
    pub fn logged(&self, log: &str) -> Vec<Value> {
        let lines = self.state_lines(&format!("logs/{log}")).into_iter();
        let records = lines.flat_map(|line| line["records"].as_array().unwrap().clone());
        let mut records: Vec<_> = records.collect();
        records.sort_by_key(|record| record["line"].as_u64());
        records
    }

    pub fn writes(&self) -> u64 {
        let stats = self.simulator.stats();
        stats.zuora.writes + stats.gotransverse.writes
    }

    /// The quantity of each record that stands in the vendors' books, sorted as numbers.
    pub fn billed(&self) -> Vec<String> {
        let books = self.simulator.books().into_iter();
        let standing = books.filter(|record| !record.voided);
        let mut quantities: Vec<_> = standing.map(|record| record.quantity).collect();
        quantities.sort_by_key(|text| (text.split('.').next().map(str::len), text.clone()));
        quantities
    }
}

pub fn files_under(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.into()];
    }
    let entries = fs::read_dir(path).into_iter().flatten();
    let mut files: Vec<_> = entries
        .flat_map(|entry| files_under(&entry.unwrap().path()))
        .collect();
    files.sort();
    files
}

pub fn json_lines(text: &str) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    text.lines().map(parse).collect()
}

/// How a command ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(all.contains(text), "`{text}` is not in:\n{all}");
        self
    }

    pub fn json(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }

    /// The receipts that `--json` printed, each checked to balance.
    #[track_caller]
    pub fn receipts(&self) -> Vec<Value> {
        let receipts = self.json();
        receipts.iter().for_each(assert_balances);
        receipts
    }

    #[track_caller]
    pub fn receipt(&self) -> Value {
        let mut receipts = self.receipts();
        assert_eq!(receipts.len(), 1, "\n{}{}", self.stdout, self.stderr);
        receipts.remove(0)
    }
}

/// A receipt's outcomes in words, such as `3 delivered, 1 rejected`.
pub fn outcomes(receipt: &Value) -> String {
    let names = "delivered updated accrued duplicate filtered rejected failed in_doubt pending";
    let terms = names.split(' ').filter_map(|name| {
        let count = receipt["records"][name]
            .as_u64()
            .filter(|count| *count > 0)?;
        Some(format!("{count} {name}"))
    });
    terms.collect::<Vec<_>>().join(", ")
}

fn assert_balances(receipt: &Value) {
    let units = receipt["quantity"].as_object().unwrap().values();
    for totals in units.chain([&receipt["records"]]) {
        let term = |value: &Value| value.to_string().trim_matches('"').parse::<Sum>().unwrap();
        let terms = totals.as_object().unwrap().iter();
        let outcomes = terms.filter(|(name, _)| !["read", "updated"].contains(&name.as_str()));
        let sum: Sum = outcomes.map(|(_, value)| term(value)).sum();
        assert_eq!(sum, term(&totals["read"]), "{receipt}");
    }
}
