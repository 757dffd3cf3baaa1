//! What a file is, going by its name and its first bytes.

use crate::options::Format;
use crate::refusal::Refusal;

/// Enough to hold every signature below.
pub(crate) const HEAD_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signature {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    Zip,
    Parquet,
    Avro,
    None,
}

pub(crate) fn signature(head: &[u8]) -> Result<Signature, Refusal> {
    let unsupported = match head {
        [0x1f, 0x8b, ..] => return Ok(Signature::Gzip),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            return Ok(Signature::Zstd);
        }
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => return Ok(Signature::Zip),
        [b'P', b'A', b'R', b'1', next, ..]
            if next.is_ascii_control() && !next.is_ascii_whitespace() =>
        {
            return Ok(Signature::Parquet);
        }
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "an old or password-protected Excel workbook",
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..]
        | [b'B', b'Z', b'h', _, 0x17, b'r', b'E', ..] => return Ok(Signature::Bzip2),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => return Ok(Signature::Xz),
        [b'7', b'z', 0xbc, 0xaf, ..] => "a 7-Zip archive",
        [b'O', b'b', b'j', 1, ..] => return Ok(Signature::Avro),
        [b'%', b'P', b'D', b'F', b'-', ..] => "a PDF document",
        _ if head.get(257..263).is_some_and(|magic| {
            magic == b"ustar\0" || (magic == b"ustar " && head.contains(&0))
        }) =>
        {
            "a tar archive"
        }
        _ => return Ok(Signature::None),
    };
    Err(Refusal::new(format!(
        "the file is {unsupported}; use CSV, TSV, JSON, Parquet, Avro, XLSX or XML, plain or in gzip, zstd, bzip2, xz or ZIP"
    )))
}

/// The format that the name's extension states, under any extensions of compression.
pub(crate) fn format_of_name(name: &str) -> Option<Format> {
    let name = name.to_ascii_lowercase();
    let (_, extensions) = name.split_once('.')?;
    let mut extensions = extensions.rsplit('.');
    extensions
        .find(|extension| !matches!(*extension, "gz" | "gzip" | "zst" | "zstd" | "bz2" | "xz"))?
        .parse()
        .ok()
}

pub(crate) fn format_of_text(text: &str) -> Format {
    match text.trim_start().as_bytes().first() {
        Some(b'{' | b'[') => Format::Json,
        Some(b'<') => Format::Xml,
        _ => Format::Csv,
    }
}

/// Whether a file or archive member is a by-product that holds no usage.
///
/// The list is closed on purpose: a name that merely looks odd is read, and refused if it is no
/// usage file, so that nothing billable is dropped quietly.
pub fn is_skipped(name: &str) -> bool {
    is_by_product(name) || is_manifest(name)
}

/// An export's list of its parts. Unlike other by-products, it counts in its archive's hash.
pub(crate) fn is_manifest(name: &str) -> bool {
    const NAMES: &[&str] = &[
        "manifest.json",
        "_manifest.json",
        "manifest.checksum",
        "manifest-summary.json",
        "manifest-summary.md5",
        "manifest-files.json",
        "manifest-files.md5",
    ];
    const SUFFIXES: &[&str] = &["manifest", "-redshiftmanifest.json"];

    let name = name.to_ascii_lowercase();
    let file = name.rsplit(['/', '\\']).next().unwrap_or_default();
    NAMES.contains(&file) || SUFFIXES.iter().any(|suffix| file.ends_with(suffix))
}

/// These are left out of an archive's hash, so a change to the list bills old usage again.
pub(crate) fn is_by_product(name: &str) -> bool {
    const FOLDERS: &[&str] = &["__macosx", "_temporary", "_spark_metadata", "_delta_log"];
    const NAMES: &[&str] = &[
        "",
        "_success",
        "_metadata",
        "_common_metadata",
        ".ds_store",
        "thumbs.db",
        "desktop.ini",
        ".keep",
        ".gitkeep",
    ];
    const PREFIXES: &[&str] = &["._", "~$", ".~lock.", "_started_", "_committed_"];
    const SUFFIXES: &[&str] = &[
        ".crc",
        ".metadata",
        "_$folder$",
        "-manifest.json",
        "-manifest.csv",
    ];

    let name = name.to_ascii_lowercase();
    let mut parts = name.rsplit(['/', '\\']);
    let file = parts.next().unwrap_or_default();
    NAMES.contains(&file)
        || PREFIXES.iter().any(|prefix| file.starts_with(prefix))
        || SUFFIXES.iter().any(|suffix| file.ends_with(suffix))
        || parts.any(|folder| FOLDERS.contains(&folder))
}
