//! Fits text to a terminal. What goes to a file or a pipe keeps its lines whole, for grep.

use console::{Alignment, Term, measure_text_width};
use textwrap::{Options, WordSplitter};

const GAP: &str = "  ";

/// The columns of a terminal; `None` for any other stream.
pub fn width(stream: &Term) -> Option<usize> {
    stream.size_checked().map(|(_, columns)| columns.into())
}

/// What a line's continuation starts with: it lines up after a sign or a label, and a quote goes on.
fn hanging_indent(line: &str) -> String {
    let plain = console::strip_ansi_codes(line);
    let text = plain.trim_start();
    let margin = &plain[..plain.len() - text.len()];
    if text.starts_with("| ") {
        format!("{margin}|   ")
    } else if text.starts_with("state: ") || text.starts_with("next:  ") {
        format!("{margin}       ")
    } else {
        format!("{margin}  ")
    }
}

/// Breaks long lines between words. A path or a URL stays whole, however long.
pub fn wrap(text: &str, width: Option<usize>) -> String {
    let Some(width) = width else {
        return text.to_owned();
    };
    let lines = text.lines().map(|line| {
        let indent = hanging_indent(line);
        let options = Options::new(width)
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation)
            .subsequent_indent(&indent);
        // A host's address stays beside its name.
        textwrap::fill(&line.replace(" (", "\u{a0}("), options).replace("\u{a0}(", " (")
    });
    Vec::from_iter(lines).join("\n")
}

#[derive(Clone)]
struct Column {
    heading: String,
    cells: Vec<String>,
}

impl Column {
    fn width(&self) -> usize {
        let texts = self.cells.iter().chain([&self.heading]);
        texts
            .map(|text| measure_text_width(text))
            .max()
            .unwrap_or(0)
    }

    fn is_uniform(&self) -> bool {
        self.cells.iter().all(|cell| *cell == self.cells[0])
    }
}

fn fits(columns: &[Column], width: Option<usize>) -> bool {
    let needed: usize = columns
        .iter()
        .map(|column| column.width() + GAP.len())
        .sum();
    width.is_none_or(|width| needed - GAP.len() <= width)
}

fn grid(columns: &[Column]) -> String {
    let mut lines = vec![String::new(); columns[0].cells.len() + 1];
    for column in columns {
        let width = column.width();
        let texts = [&column.heading].into_iter().chain(&column.cells);
        for (line, text) in lines.iter_mut().zip(texts) {
            *line += &console::pad_str(text, width, Alignment::Left, None);
            *line += GAP;
        }
    }
    Vec::from_iter(lines.iter().map(|line| line.trim_end())).join("\n")
}

/// As many grids as it takes, each with the first column.
fn grids(columns: &[Column], width: Option<usize>) -> String {
    let fitting = (2..=columns.len()).rfind(|count| fits(&columns[..*count], width));
    let (shown, rest) = columns.split_at(fitting.unwrap_or(2).min(columns.len()));
    if rest.is_empty() {
        return grid(shown);
    }
    let next = [&shown[..1], rest].concat();
    format!("{}\n\n{}", grid(shown), grids(&next, width))
}

/// Rows under a heading, with their columns aligned. Where that is wider than `width`, columns that
/// say the same in every row move below the table, from the last.
pub fn table<const N: usize>(
    heading: [&str; N],
    rows: &[[String; N]],
    width: Option<usize>,
) -> String {
    let mut columns = Vec::from_iter(heading.iter().enumerate().map(|(index, heading)| Column {
        heading: (*heading).to_owned(),
        cells: rows.iter().map(|row| row[index].clone()).collect(),
    }));
    let mut moved = Vec::new();
    while !fits(&columns, width)
        && !rows.is_empty()
        && let Some(index @ 1..) = columns.iter().rposition(Column::is_uniform)
    {
        let column = columns.remove(index);
        moved.insert(0, format!("{} {}", column.heading, column.cells[0]));
    }
    let mut parts = vec![grids(&columns, width)];
    if !moved.is_empty() {
        parts.push(wrap(&format!("On every host: {}", moved.join(", ")), width));
    }
    parts.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_break_between_words_and_only_on_a_terminal() {
        let text = "error: see --skip-preflight and /var/lib/muster/before-upgrade.tar.gz\n    | one two three four five six\n  next:  mend the cause and apply again";
        assert_eq!(wrap(text, None), text);
        let narrow = "error: see\n  --skip-preflight and\n  /var/lib/muster/before-upgrade.tar.gz\n    | one two three four\n    |   five six\n  next:  mend the cause\n         and apply again";
        assert_eq!(wrap(text, Some(24)), narrow);
        assert_eq!(wrap("on h1 (10.0.0.1)", Some(15)), "on\n  h1 (10.0.0.1)");
    }

    #[test]
    fn a_narrow_table_loses_no_value() {
        let rows = [["a", "v1.34.3", "up", "9d"], ["b", "v1.34.3", "down", "9d"]];
        let rows = rows.map(|row| row.map(str::to_owned));
        let show = |width| table(["HOST", "VERSION", "STATE", "CERTS"], &rows, width);
        assert_eq!(show(Some(27)), show(None));
        assert_eq!(
            show(Some(26)),
            "HOST  VERSION  STATE\na     v1.34.3  up\nb     v1.34.3  down\nOn every host: CERTS 9d"
        );
        let rows = [["a", "v1.34.3", "up"], ["b", "-", "down"]].map(|row| row.map(str::to_owned));
        assert_eq!(
            table(["HOST", "VERSION", "STATE"], &rows, Some(19)),
            "HOST  VERSION\na     v1.34.3\nb     -\n\nHOST  STATE\na     up\nb     down"
        );
    }
}
