//! Turns events and results into output. Results go to standard output, the rest to standard error.

pub mod failure;
mod live;
pub mod log;
pub mod plan;
pub mod run;
pub mod status;
mod steps;
mod workloads;

use std::io::{IsTerminal, Write};

use console::{Alignment, style};

pub use run::{Mode, Reporter};

use crate::prompt::above_display;
use crate::secret;

/// A reader that has gone away is no reason to stop in the middle of a restart.
fn print(mut stream: impl Write, text: &str) {
    let _ = above_display(|| writeln!(stream, "{}", text.trim_end_matches('\n')));
}

/// Prints a result.
pub fn out(text: impl std::fmt::Display) {
    out_unmasked(&secret::mask_credentials(&text.to_string()));
}

/// Prints a file that the operator asked for, and that has to stay whole.
pub fn out_unmasked(text: &str) {
    print(std::io::stdout(), text);
}

pub fn err(text: impl std::fmt::Display) {
    print(
        std::io::stderr(),
        &secret::mask_credentials(&text.to_string()),
    );
}

pub fn warning(message: impl std::fmt::Display) {
    err(format!(
        "{} {message}",
        style("warning:").yellow().bold().for_stderr()
    ));
}

/// Colour only on a terminal, and never with `NO_COLOR`.
pub fn choose_colours() {
    let allowed = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()) && !is_dumb();
    console::set_colors_enabled(allowed && std::io::stdout().is_terminal());
    console::set_colors_enabled_stderr(allowed && std::io::stderr().is_terminal());
}

fn is_dumb() -> bool {
    std::env::var("TERM").is_ok_and(|term| term == "dumb")
}

/// Rows under a heading, with their columns aligned.
fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows: Vec<[String; N]> = [heading.map(str::to_owned)]
        .into_iter()
        .chain(rows)
        .collect();
    let mut widths = [0; N];
    for row in &rows {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = console::measure_text_width(cell).max(*width);
        }
    }
    let mut lines = Vec::new();
    for row in &rows {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| console::pad_str(cell, width, Alignment::Left, None));
        lines.push(cells.collect::<Vec<_>>().join("  ").trim_end().to_owned());
    }
    lines.join("\n")
}
