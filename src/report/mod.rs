//! Turns events and results into output. Results go to standard output, the rest to standard error.

pub mod execution;
pub mod failure;
pub mod history;
pub mod layout;
mod live;
pub mod log;
pub mod plan;
pub mod run;
pub mod runbook;
pub mod status;
mod steps;
mod workloads;

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;

use crate::plan::{Findings, Severity};
use console::{Term, style};

pub use run::{OutputMode, Reporter};

use crate::plan::Plan;
use crate::prompt::above_display;
use crate::secret;

static OUTPUT_ERROR: OnceLock<io::Error> = OnceLock::new();

/// Why a result is not whole. A failed write is no reason to stop in the middle of a restart, so it
/// is reported at the end. A reader that has gone away is no error.
pub fn output_error() -> Option<&'static io::Error> {
    OUTPUT_ERROR
        .get()
        .filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
}

fn print(mut stream: impl Write, text: &str) -> io::Result<()> {
    above_display(|| writeln!(stream, "{}", text.trim_end_matches('\n')))
}

/// Prints a result, with its lines as they are.
pub fn out(text: impl std::fmt::Display) {
    out_unmasked(&secret::mask_credentials(&text.to_string()));
}

/// Prints a result that is for people, and fits it to a terminal.
pub fn prose(text: impl std::fmt::Display) {
    let text = secret::mask_credentials(&text.to_string());
    out_unmasked(&layout::wrap(&text, layout::width(&Term::stdout())));
}

/// Prints a file that the operator asked for, and that has to stay whole; or text that is masked already.
pub fn out_unmasked(text: &str) {
    try_out(text);
}

/// Prints a part of output that has no end of its own. Returns whether anyone is reading.
pub fn try_out(text: &str) -> bool {
    let printed = print(io::stdout(), text);
    printed.map_err(|error| OUTPUT_ERROR.set(error)).is_ok()
}

pub fn err(text: impl std::fmt::Display) {
    let text = secret::mask_credentials(&text.to_string());
    let _ = print(
        io::stderr(),
        &layout::wrap(&text, layout::width(&Term::stderr())),
    );
}

/// Prints a warning, and keeps it in the debug log.
pub fn warning(message: impl std::fmt::Display) {
    log::warning(&message.to_string());
    print_warning(message);
}

/// Prints a plan's notes and warnings.
pub fn print_warnings(findings: &Findings) {
    for line in findings.of(Severity::Note).lines() {
        err(format!(
            "{} {line}",
            style("note:").yellow().bold().for_stderr()
        ));
    }
    findings
        .of(Severity::Warning)
        .lines()
        .iter()
        .for_each(print_warning);
}

fn print_warning(message: impl std::fmt::Display) {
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

/// The plan as it is to be shown: masked, or under `--no-redact` in the clear.
pub fn shown(plan: &Plan) -> Cow<'_, Plan> {
    if secret::is_revealed() {
        Cow::Owned(plan.unmasked())
    } else {
        Cow::Borrowed(plan)
    }
}
