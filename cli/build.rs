//! Finds the files that the binary embeds. `embedded/` links to them, so that `cargo package` takes
//! them in. A Windows checkout has no links, but it has the originals.

use std::path::Path;

fn main() {
    let has_links = Path::new("embedded/examples").is_dir();
    let folder = if has_links { "embedded" } else { ".." };
    println!(
        "cargo::rustc-env=EMBEDDED={}/{folder}",
        env!("CARGO_MANIFEST_DIR")
    );
    println!("cargo::rerun-if-changed=build.rs");
}
