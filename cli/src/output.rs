//! Standard output. All text passes through [`plain`], since nodes, users and Azure write much of it.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::{ErrorKind, Write},
};

use anstyle::{AnsiColor, Style};
use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;
use tabwriter::TabWriter;

pub const GOOD: Style = AnsiColor::Green.on_default();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// What `-o` can ask of any command.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
    Wide,
}

/// What `-o` can ask of a command whose answer Terraform may want.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Export {
    Json,
    Yaml,
    Wide,
    Terraform,
}

/// Prints `data`, or else `text`, which is told whether to be wide.
pub fn show(format: Option<Format>, data: &impl Serialize, text: impl FnOnce(bool) -> String) -> Result<()> {
    print(&match format {
        Some(Format::Json) => json(data)?,
        Some(Format::Yaml) => serde_saphyr::to_string(&scrubbed(serde_json::to_value(data)?))?,
        format => text(format.is_some()),
    })
}

/// The same, or else `flat`: Terraform's `external` data source takes only an object of strings.
pub fn export(
    format: Option<Export>,
    data: &impl Serialize,
    flat: impl FnOnce() -> Result<BTreeMap<String, String>>,
    text: impl FnOnce(bool) -> String,
) -> Result<()> {
    let format = match format {
        Some(Export::Terraform) => return print(&json(&flat()?)?),
        Some(Export::Json) => Some(Format::Json),
        Some(Export::Yaml) => Some(Format::Yaml),
        Some(Export::Wide) => Some(Format::Wide),
        None => None,
    };
    show(format, data, text)
}

/// Prints, with colour only on a terminal. A reader that has gone, as `head` does, is no error.
pub fn print(text: &str) -> Result<()> {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Whether a terminal would obey the character, or reorder the line for it.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, escapes: impl Fn(char) -> bool) -> String {
    text.chars().fold(String::new(), |mut safe, each| {
        if escapes(each) {
            safe += &format!("\\u{:04x}", u32::from(each))
        } else {
            safe.push(each)
        }
        safe
    })
}

/// One line that a terminal only shows.
pub fn plain(text: &str) -> String {
    escaped(text, is_active)
}

/// JSON escapes only the first 32 characters by itself. The escapes of the others mean the same to a parser.
fn json(data: &impl Serialize) -> Result<String> {
    Ok(escaped(&serde_json::to_string_pretty(data)?, |each| each != '\n' && is_active(each)) + "\n")
}

fn scrubbed(value: Value) -> Value {
    match value {
        Value::String(text) => plain(&text).into(),
        Value::Array(items) => items.into_iter().map(scrubbed).collect(),
        Value::Object(fields) => fields.into_iter().map(|(name, value)| (name, scrubbed(value))).collect(),
        other => other,
    }
}

/// Text that is safe to print.
pub struct Cell(String);

impl<T: Display> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::styled(Style::new(), text)
    }
}

impl Cell {
    pub fn styled(style: Style, text: impl Display) -> Self {
        Self(format!("{style}{}{style:#}", plain(&text.to_string())))
    }

    /// The items joined by commas, or kubectl's word for none.
    pub fn list(items: impl IntoIterator<Item: Display>) -> Self {
        let text = items.into_iter().join(",");
        if text.is_empty() { "<none>".into() } else { text.into() }
    }
}

/// Lines up rows, as kubectl does.
pub fn columns(rows: impl IntoIterator<Item: IntoIterator<Item = Cell>>) -> String {
    let mut writer = TabWriter::new(Vec::new()).padding(3).ansi(true);
    for row in rows {
        writeln!(writer, "{}", row.into_iter().map(|cell| cell.0).join("\t")).expect("memory takes any text");
    }
    String::from_utf8_lossy(&writer.into_inner().expect("memory takes any text")).into()
}

/// A table of the columns whose heading has `true`. Without rows it is empty.
pub fn table<const N: usize>(headings: [(&str, bool); N], rows: impl IntoIterator<Item = [Cell; N]>) -> String {
    let rows: Vec<_> = std::iter::once(headings.map(|(heading, _)| heading.into())).chain(rows).collect();
    let shown = |row: [Cell; N]| row.into_iter().zip(headings).filter(|(_, (_, shown))| *shown).map(|(cell, _)| cell);
    if rows.len() == 1 { String::new() } else { columns(rows.into_iter().map(shown)) }
}

/// Puts an empty line between those parts that have any text.
pub fn sections(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{1b}[2J\u{9b}b\tc\r\nd\u{202e}é\u{7f}";

    #[test]
    fn no_format_lets_text_steer_a_terminal_and_json_still_means_the_same() {
        let table = table([("A", true), ("B", false)], [[HOSTILE.into(), "hidden".into()]]);
        assert_eq!(table, "A\na\\u001b[2J\\u009bb\\u0009c\\u000d\\u000ad\\u202eé\\u007f\n");
        let (json, yaml) = (json(&[HOSTILE]).unwrap(), serde_saphyr::to_string(&scrubbed([HOSTILE].into())).unwrap());
        assert!(!(json.clone() + &yaml).contains(|each| each != '\n' && is_active(each)), "{json:?} {yaml:?}");
        assert_eq!(serde_json::from_str::<[String; 1]>(&json).unwrap(), [HOSTILE]);
    }

    #[test]
    fn colour_does_not_move_columns() {
        let text = columns([[Cell::styled(BAD, "bad"), "x".into()], ["fine".into(), "y".into()]]);
        assert_eq!(anstream::adapter::strip_str(&text).to_string(), "bad    x\nfine   y\n");
    }
}
