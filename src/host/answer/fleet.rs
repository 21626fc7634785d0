//! Reads the answers of the operations that look after a fleet from day to day.

use crate::facts::{Cause, Execution, Known};
use crate::history::Stored;
use crate::host::sections::Sections;

pub fn reboot_pending(output: &[u8]) -> Known<bool> {
    match output.trim_ascii() {
        b"yes" => Known::Is(true),
        b"no" => Known::Is(false),
        b"unknown" => Known::Absent,
        error => Known::Unknown(Cause::Failed(String::from_utf8_lossy(error).into_owned())),
    }
}

/// The answer to `Op::Exec`; `None` if it is not whole.
pub fn execution(output: &[u8]) -> Option<Execution> {
    let sections = Sections::parse(output);
    Some(Execution {
        hostname: sections.trimmed("name"),
        stdout: sections.text("stdout")?,
        stderr: sections.text("stderr")?,
        status: sections.trimmed("status").parse().ok()?,
    })
}

/// The answer to `Op::History`; `None` if it is not whole.
pub fn history(output: &[u8]) -> Option<Stored> {
    let sections = Sections::parse(output);
    sections.bytes("end")?;
    let lock = sections.trimmed("lock");
    Some(Stored {
        files: sections.each("run"),
        running: lock.split_once(' ').map(|(run, _)| run.to_owned()),
    })
}
