//! An account, the three vendors, and their secrets where the template expects them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use meterpost_aws::{Aws, Stack, write_layer};
use meterpost_core::{Config, Mistakes};
use meterpost_simulator::{Options, Server, Simulator};
use serde_json::json;
use tempfile::TempDir;

use super::process::{answer, python};
use super::{Deployment, Emulator, eventually};

pub const STACK: &str = "meterpost";
pub(super) const VENDORS: [&str; 3] = ["zuora", "gotransverse", "sap"];

pub struct Site {
    pub aws: Emulator,
    pub vendors: Simulator,
    /// Holds `meterpost` and `meterpost-zuora`, for example. At first, this program's own profile;
    /// set it before a deploy to run other builds.
    pub binaries: PathBuf,
    pub folder: TempDir,
    server: Server,
}

impl Site {
    pub async fn start(options: Options) -> Result<Self> {
        let (aws, vendors) = (Emulator::start().await?, Simulator::new(options));
        let server = vendors.serve(0).await?;
        let secrets = [
            vendors.zuora_secret(),
            vendors.gotransverse_secret(),
            vendors.sap_secret(&server.url()),
        ];
        for (vendor, secret) in VENDORS.iter().zip(secrets) {
            aws.create_secret(&format!("{STACK}/{vendor}"), &secret)
                .await?;
        }
        Ok(Self {
            aws,
            vendors,
            binaries: built_binaries()?,
            folder: tempfile::tempdir()?,
            server,
        })
    }

    /// A configuration with a connection named after each vendor, and these `streams`.
    pub fn configuration(&self, streams: &str) -> String {
        let connections = VENDORS.map(|vendor| {
            let url = self.server.url();
            format!("  {vendor}: {{ type: {vendor}, url: '{url}', secret: {STACK}/{vendor}, settle: 1s }}\n")
        });
        format!(
            "stack: {STACK}\nconnections:\n{}streams:\n{streams}",
            connections.concat()
        )
    }

    pub fn config_path(&self) -> PathBuf {
        self.folder.path().join("meterpost.yaml")
    }

    /// Creates or updates the stack, with only the functions that have streams.
    pub async fn deploy(
        &self,
        configuration: &str,
        parameters: &[(&str, &str)],
    ) -> Result<Deployment<'_>> {
        std::fs::write(self.config_path(), configuration)?;
        let (layer, mut mistakes) = (tempfile::tempdir()?, Mistakes::default());
        let config = Config::load(&self.config_path(), &mut mistakes);
        ensure!(mistakes.is_empty(), mistakes);
        write_layer(&config, layer.path())?;

        let connections = config
            .streams
            .iter()
            .filter_map(|stream| config.connection(&stream.connection));
        let used: Vec<_> = connections
            .map(|connection| connection.vendor.as_str())
            .collect();
        let vendors: Vec<_> = VENDORS
            .into_iter()
            .filter(|vendor| used.contains(vendor))
            .collect();
        let mut all = BTreeMap::from([("RequireTls".to_owned(), "false".to_owned())]);
        for vendor in VENDORS {
            let is_used = vendors.contains(&vendor);
            let binary = self.binaries.join(format!("meterpost-{vendor}"));
            ensure!(
                !is_used || binary.exists(),
                "{} is not built; run scripts/test",
                binary.display()
            );
            all.insert(
                format!("Deploy{}", capitalised(vendor)),
                is_used.to_string(),
            );
        }
        all.extend(
            parameters
                .iter()
                .map(|&(name, value)| (name.into(), value.into())),
        );

        let mut deploy = python("deploy.py");
        deploy
            .args([self.aws.url(), STACK])
            .arg(&self.binaries)
            .arg(layer.path());
        deploy.arg(serde_json::to_string(&all)?);
        let (outputs, operator) = answer(deploy).await?;
        Ok(Deployment {
            site: self,
            stack: Stack::connect(&Aws::with_config(self.aws.config()), STACK).await?,
            outputs,
            operator,
            vendors,
        })
    }

    pub async fn delete_stack(&self) -> Result<()> {
        let name = json!({"StackName": STACK});
        self.aws
            .call("cloudformation", "delete_stack", name)
            .await?;
        self.await_status(None).await
    }

    /// Waits for the stack to have this status, or with `None` to be gone.
    pub async fn await_status(&self, status: Option<&str>) -> Result<()> {
        eventually("the stack's status", async || {
            let listed = self
                .aws
                .call("cloudformation", "describe_stacks", json!({}))
                .await?;
            let stacks = listed["Stacks"].as_array().context("no stacks")?.iter();
            let found = stacks
                .filter(|stack| stack["StackName"] == STACK)
                .filter_map(|stack| stack["StackStatus"].as_str())
                .find(|status| *status != "DELETE_COMPLETE");
            Ok((found == status).then_some(()))
        })
        .await
    }
}

pub(super) fn capitalised(vendor: &str) -> String {
    vendor[..1].to_uppercase() + &vendor[1..]
}

/// `METERPOST_BINARIES`, or the folder of this program's own profile, such as `target/debug`.
pub fn built_binaries() -> Result<PathBuf> {
    if let Some(folder) = std::env::var_os("METERPOST_BINARIES") {
        return Ok(std::path::absolute(folder)?);
    }
    let program = std::env::current_exe()?;
    let binaries = program
        .ancestors()
        .skip(1)
        .find(|folder| !folder.ends_with("deps"));
    Ok(binaries.context("no folder")?.into())
}
