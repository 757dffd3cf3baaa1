//! Writes the binary formats.

use std::io::{Cursor, Write};
use std::sync::Arc;

use parquet::basic::Compression;
use parquet::column::writer::ColumnWriter;
use parquet::data_type::{ByteArray, Int96};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;
use quick_xml::escape::escape;
use zip::write::SimpleFileOptions;

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// With a checksum, as the `zstd` command writes it.
pub fn zstd(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.include_checksum(true).unwrap();
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

pub fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        let method = if bytes.len() > 1 << 20 {
            zip::CompressionMethod::Stored
        } else {
            zip::CompressionMethod::Deflated
        };
        writer
            .start_file(
                *name,
                SimpleFileOptions::default().compression_method(method),
            )
            .unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

/// A workbook. A sheet's cell is empty, text, or `=` and the rest of its `<c>` element.
#[derive(Default)]
pub struct Workbook {
    sheets: Vec<(&'static str, String)>,
    shared: Vec<String>,
    pub counts_from_1904: bool,
    pub asks_for_calculation: bool,
}

/// The cell styles of a [`Workbook`].
pub const DATE: usize = 1;
pub const DATE_TIME: usize = 2;
pub const SIX_DIGITS: usize = 3;
pub const PERCENT: usize = 4;

pub fn number(value: &str, style: usize) -> String {
    format!(r#"=s="{style}"><v>{value}</v>"#)
}

impl Workbook {
    pub fn sheet(mut self, name: &'static str, rows: &[impl AsRef<[String]>]) -> Self {
        let mut xml = String::new();
        for (row, cells) in (1..).zip(rows) {
            xml += &format!(r#"<row r="{row}">"#);
            for (column, cell) in ('A'..)
                .zip(cells.as_ref())
                .filter(|(_, cell)| !cell.is_empty())
            {
                let rest = cell.strip_prefix('=').map(String::from).unwrap_or_else(|| {
                    self.shared.push(format!(
                        r#"<si><t xml:space="preserve">{}</t></si>"#,
                        escape(cell)
                    ));
                    format!(r#"t="s"><v>{}</v>"#, self.shared.len() - 1)
                });
                xml += &format!(r#"<c r="{column}{row}" {rest}</c>"#);
            }
            xml += "</row>";
        }
        self.sheets.push((
            name,
            format!("<worksheet><sheetData>{xml}</sheetData></worksheet>"),
        ));
        self
    }

    pub fn save(&self) -> Vec<u8> {
        const TYPES: &str = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
        let (mut list, mut links, mut parts) = (String::new(), String::new(), Vec::new());
        for (id, (name, xml)) in (1..).zip(&self.sheets) {
            list += &format!(r#"<sheet name="{name}" sheetId="{id}" r:id="r{id}"/>"#);
            links += &format!(
                r#"<Relationship Id="r{id}" Type="{TYPES}/worksheet" Target="worksheets/{id}.xml"/>"#
            );
            parts.push((format!("xl/worksheets/{id}.xml"), xml.clone()));
        }
        let styles = [0, 14, 22, 164, 9]
            .map(|id| format!(r#"<xf numFmtId="{id}"/>"#))
            .concat();
        let fixed = [
            (
                "_rels/.rels",
                format!(
                    r#"<Relationships><Relationship Id="r" Type="{TYPES}/officeDocument" Target="xl/workbook.xml"/></Relationships>"#
                ),
            ),
            (
                "xl/workbook.xml",
                format!(
                    r#"<workbook><workbookPr date1904="{}"/><sheets>{list}</sheets><calcPr fullCalcOnLoad="{}"/></workbook>"#,
                    self.counts_from_1904,
                    u8::from(self.asks_for_calculation)
                ),
            ),
            (
                "xl/_rels/workbook.xml.rels",
                format!("<Relationships>{links}</Relationships>"),
            ),
            (
                "xl/styles.xml",
                format!(
                    r#"<styleSheet><numFmts><numFmt numFmtId="164" formatCode="000000"/></numFmts><cellXfs>{styles}</cellXfs></styleSheet>"#
                ),
            ),
            (
                "xl/sharedStrings.xml",
                format!("<sst>{}</sst>", self.shared.concat()),
            ),
        ];
        parts.extend(fixed.map(|(name, xml)| (name.to_owned(), xml)));
        zip(&parts
            .iter()
            .map(|(name, xml)| (name.as_str(), xml.as_bytes()))
            .collect::<Vec<_>>())
    }
}

pub fn rows(rows: &[&[&str]]) -> Vec<Vec<String>> {
    rows.iter()
        .map(|row| row.iter().map(|&cell| cell.to_owned()).collect())
        .collect()
}

/// A workbook of one sheet.
pub fn xlsx(cells: &[&[&str]]) -> Vec<u8> {
    Workbook::default().sheet("May", &rows(cells)).save()
}

/// A leaf column: its values as text, and its levels where it is optional or repeated.
#[derive(Clone, Default)]
pub struct Leaf {
    values: Vec<String>,
    definition: Option<Vec<i16>>,
    repetition: Option<Vec<i16>>,
}

pub fn leaf(values: &[impl ToString]) -> Leaf {
    Leaf {
        values: values.iter().map(ToString::to_string).collect(),
        ..Leaf::default()
    }
}

impl Leaf {
    pub fn defined(self, levels: &[i16]) -> Self {
        Self {
            definition: Some(levels.to_vec()),
            ..self
        }
    }

    pub fn repeated(self, levels: &[i16]) -> Self {
        Self {
            repetition: Some(levels.to_vec()),
            ..self
        }
    }

    fn parsed<T: std::str::FromStr<Err: std::fmt::Debug>>(&self) -> Vec<T> {
        self.values
            .iter()
            .map(|value| value.parse().unwrap())
            .collect()
    }

    /// A value of a fixed length is given as one big-endian integer.
    fn write(&self, writer: &mut ColumnWriter<'_>) {
        let (definition, repetition) = (self.definition.as_deref(), self.repetition.as_deref());
        let wide = || self.parsed::<i128>().into_iter();
        match writer {
            ColumnWriter::BoolColumnWriter(writer) => {
                writer.write_batch(&self.parsed(), definition, repetition)
            }
            ColumnWriter::Int32ColumnWriter(writer) => {
                writer.write_batch(&self.parsed(), definition, repetition)
            }
            ColumnWriter::Int64ColumnWriter(writer) => {
                writer.write_batch(&self.parsed(), definition, repetition)
            }
            ColumnWriter::FloatColumnWriter(writer) => {
                writer.write_batch(&self.parsed(), definition, repetition)
            }
            ColumnWriter::DoubleColumnWriter(writer) => {
                writer.write_batch(&self.parsed(), definition, repetition)
            }
            ColumnWriter::Int96ColumnWriter(writer) => {
                let words = |value: i128| {
                    Int96::from([0, 32, 64].map(|shift| (value >> shift) as u32).to_vec())
                };
                writer.write_batch(
                    &wide().map(words).collect::<Vec<_>>(),
                    definition,
                    repetition,
                )
            }
            ColumnWriter::ByteArrayColumnWriter(writer) => {
                let values = self.values.iter().map(|value| value.as_str().into());
                writer.write_batch(&values.collect::<Vec<_>>(), definition, repetition)
            }
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                let start = 16 - writer.get_descriptor().type_length() as usize;
                let values = wide()
                    .map(|value| ByteArray::from(value.to_be_bytes()[start..].to_vec()).into());
                writer.write_batch(&values.collect::<Vec<_>>(), definition, repetition)
            }
        }
        .unwrap();
    }
}

pub fn parquet(fields: &str, leaves: &[Leaf]) -> Vec<u8> {
    parquet_groups(fields, &[leaves.to_vec()], Compression::SNAPPY)
}

pub fn parquet_groups(fields: &str, groups: &[Vec<Leaf>], compression: Compression) -> Vec<u8> {
    let schema = parse_message_type(&format!("message usage {{ {fields} }}")).unwrap();
    let properties = WriterProperties::builder()
        .set_compression(compression)
        .build();
    let mut writer =
        SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties)).unwrap();
    for leaves in groups {
        let mut group = writer.next_row_group().unwrap();
        for leaf in leaves {
            let mut column = group.next_column().unwrap().unwrap();
            leaf.write(column.untyped());
            column.close().unwrap();
        }
        group.close().unwrap();
    }
    writer.into_inner().unwrap()
}

pub const USAGE_FIELDS: &str = "required binary account (STRING); required int64 gb;";

/// The same two records in every format.
pub const USAGE: [&str; 2] = ["A|15", "B|27"];

pub fn usage_files() -> [(&'static str, Vec<u8>); 6] {
    [
        ("u.csv", "account,gb\nA,15\nB,27\n".into()),
        ("u.jsonl", "{\"account\":\"A\",\"gb\":15}\n{\"account\":\"B\",\"gb\":27}\n".into()),
        ("u.json", r#"[{"account":"A","gb":15}, {"account":"B","gb":27}]"#.into()),
        ("u.xml", r#"<?xml version="1.0"?><all><u account="A" gb="15"/><u><account>B</account><gb>27</gb></u></all>"#.into()),
        ("u.parquet", parquet(USAGE_FIELDS, &[leaf(&["A", "B"]), leaf(&[15, 27])])),
        ("u.xlsx", xlsx(&[&["account", "gb"], &["A", &number("15", 0)], &["B", &number("27", 0)]])),
    ]
}
