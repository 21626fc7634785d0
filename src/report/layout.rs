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
        textwrap::fill(line, options)
    });
    Vec::from_iter(lines).join("\n")
}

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

fn row<'a>(
    columns: &'a [Column],
    cell: impl Fn(&'a Column) -> &'a str,
    widths: &[usize],
) -> String {
    let cells = columns.iter().zip(widths);
    let cells =
        cells.map(|(column, width)| console::pad_str(cell(column), *width, Alignment::Left, None));
    Vec::from_iter(cells).join(GAP).trim_end().to_owned()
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
    let needed = |columns: &[Column]| {
        let each = columns.iter().map(|column| column.width() + GAP.len());
        each.sum::<usize>() - GAP.len()
    };
    let mut moved = Vec::new();
    while width.is_some_and(|width| needed(&columns) > width)
        && !rows.is_empty()
        && let Some(index @ 1..) = columns.iter().rposition(Column::is_uniform)
    {
        let column = columns.remove(index);
        moved.insert(0, format!("{} {}", column.heading, column.cells[0]));
    }
    let widths: Vec<usize> = columns.iter().map(Column::width).collect();
    let mut lines = vec![row(&columns, |column| &column.heading, &widths)];
    lines
        .extend((0..rows.len()).map(|index| row(&columns, |column| &column.cells[index], &widths)));
    if !moved.is_empty() {
        lines.push(wrap(&format!("On every host: {}", moved.join(", ")), width));
    }
    lines.join("\n")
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
    }
}
