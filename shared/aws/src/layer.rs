//! The Lambda layer that carries a configuration, with its includes and tables, to the functions.

use std::fs;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use meterpost_core::{Config, Home, Mistakes, Place};
use serde::{Deserialize, Serialize};

const MANIFEST: &str = "meterpost.json";
const MANIFEST_VERSION: u32 = 1;
const FILES: &str = "meterpost";

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// The main file, within the layer.
    config: PathBuf,
}

/// Writes the layer into `folder`, unless the configuration could not work on a stack.
pub fn write_layer(config: &Config, folder: &Path) -> Result<()> {
    check_deployable(config)?;
    let places = config.files().iter().map(|file| plain_path(file));
    let places = places.collect::<Result<Vec<_>>>()?;
    // The files refer to each other by relative paths, so they keep their layout.
    let root = (places[0].ancestors().skip(1))
        .find(|root| places.iter().all(|place| place.starts_with(root)))
        .context("the configuration's files are on different drives")?;
    let within = |place: &Path| {
        Path::new(FILES).join(place.strip_prefix(root).expect("the root holds them all"))
    };
    for (file, place) in config.files().iter().zip(&places) {
        let copy = folder.join(within(place));
        // Not `fs::copy`, which keeps a mode that may shut out Lambda's user.
        fs::create_dir_all(copy.parent().expect("it is within the layer"))
            .and_then(|()| std::io::copy(&mut fs::File::open(file)?, &mut fs::File::create(&copy)?))
            .with_context(|| format!("cannot copy {} to {}", file.display(), copy.display()))?;
    }
    let manifest = Manifest {
        version: MANIFEST_VERSION,
        config: within(&places[0]),
    };
    fs::write(folder.join(MANIFEST), serde_json::to_vec(&manifest)?)
        .with_context(|| format!("cannot write to {}", folder.display()))?;
    check_self_contained(folder)
}

/// The main file of the layer in `folder`.
pub(crate) fn config_path(folder: &Path) -> Result<PathBuf> {
    let path = folder.join(MANIFEST);
    let json = fs::read(&path).with_context(|| {
        let path = path.display();
        format!("cannot read {path}, so the configuration's layer is missing; run `sam build`")
    })?;
    let manifest: Manifest =
        serde_json::from_slice(&json).with_context(|| format!("{} is damaged", path.display()))?;
    ensure!(
        manifest.version == MANIFEST_VERSION,
        "the layer was written by another release of meterpost; install the command of this one"
    );
    Ok(folder.join(manifest.config))
}

fn check_deployable(config: &Config) -> Result<(), Mistakes> {
    let mut mistakes = Mistakes::default();
    if !matches!(config.home, Home::Stack(_)) {
        mistakes.add(
            &Place::new(&config.path, 1),
            "`stack` is missing; name the stack that this is deployed to, as in `stack: meterpost`",
        );
    }
    for connection in &config.connections {
        if connection.secret.is_none() {
            mistakes.add(
                &connection.place,
                "`secret` is missing; a function reads its credentials from Secrets Manager",
            );
        }
    }
    if mistakes.is_empty() {
        Ok(())
    } else {
        Err(mistakes)
    }
}

/// A file that is named by its full path would be found here, and not by a function.
fn check_self_contained(folder: &Path) -> Result<()> {
    let mut mistakes = Mistakes::default();
    let copy = Config::load(&config_path(folder)?, &mut mistakes);
    let is_stray = |file: &&PathBuf| !file.starts_with(folder.join(FILES)) || !file.exists();
    if let Some(file) = copy.files().iter().find(is_stray) {
        bail!(
            "a function would not find {}; name it by a direct path, relative to the file that uses it",
            file.display()
        );
    }
    ensure!(mistakes.is_empty(), mistakes);
    Ok(())
}

/// Absolute and without `..`. Links are not followed, as their copies are plain files.
fn plain_path(path: &Path) -> Result<PathBuf> {
    let mut plain = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        match component {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    const STREAMS: &str = "streams: { calls: { connection: billing, key: [id], map: { \
        UOM: { table: tables/units.csv, match: { metric: metric }, take: unit } } } }";
    const BILLING: &str = "connections: { billing: { type: zuora, secret: prod/zuora } }";

    /// Writes the layer of `prod/main.yaml`, in whose text `ROOT` is the folder above it.
    fn layer_of(main: &str) -> Result<tempfile::TempDir> {
        let (source, layer) = (tempfile::tempdir()?, tempfile::tempdir()?);
        let main = main.replace("ROOT", &source.path().to_string_lossy());
        for (name, text) in [
            ("prod/main.yaml", main.as_str()),
            ("streams.yaml", STREAMS),
            ("tables/units.csv", "metric,unit\n"),
            ("private.txt", "not part of it"),
        ] {
            let path = source.path().join(name);
            fs::create_dir_all(path.parent().unwrap())?;
            fs::write(path, text)?;
        }
        let mut mistakes = Mistakes::default();
        let config = Config::load(&source.path().join("prod/main.yaml"), &mut mistakes);
        assert!(mistakes.is_empty(), "{mistakes}");
        write_layer(&config, layer.path()).map(|()| layer)
    }

    #[test]
    fn includes_and_tables_ship_and_nothing_else_does() {
        let layer = layer_of(&format!("stack: prod\ninclude: ../streams.yaml\n{BILLING}")).unwrap();
        let files = layer.path().join(FILES);
        assert_eq!(
            config_path(layer.path()).unwrap(),
            files.join("prod/main.yaml")
        );
        assert!(files.join("tables/units.csv").exists());
        assert!(!files.join("private.txt").exists());
    }

    #[test]
    fn a_full_path_is_refused() {
        let main = format!("stack: prod\ninclude: ROOT/streams.yaml\n{BILLING}");
        let error = layer_of(&main).unwrap_err().to_string();
        assert!(error.starts_with("a function would not find"), "{error}");
    }

    #[test]
    fn a_laptops_configuration_is_refused() {
        let main = "include: ../streams.yaml\nconnections: { billing: { type: zuora } }";
        let error = layer_of(main).unwrap_err().to_string();
        assert!(error.contains("main.yaml:1: `stack` is missing"), "{error}");
        assert!(
            error.contains("main.yaml:2: `secret` is missing"),
            "{error}"
        );
    }
}
