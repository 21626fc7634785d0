//! What a host printed for the operator to read. None of it is masked yet.

use std::time::Duration;

/// How a command ended on a host.
pub struct Execution {
    pub hostname: String,
    pub stdout: String,
    pub stderr: String,
    pub status: u32,
}

/// One line of k0s's journal.
#[derive(Clone)]
pub struct LogLine {
    /// Since 1970, by the host's clock.
    pub time: Duration,
    pub message: String,
}

/// Lines of k0s's journal, the oldest first.
pub struct Journal {
    /// The host's time just before they were read.
    pub now: u64,
    pub hostname: String,
    pub lines: Vec<LogLine>,
}
