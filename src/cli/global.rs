//! The flags for logging, masking and the time limit. Each may stand before the command, or after
//! one that it affects.

use std::time::Duration;

use clap::builder::FalseyValueParser;
use clap::{Arg, ArgAction, ArgMatches};

use crate::exec::Stop;
use crate::history::Origin;

/// Those flags as they were given, and who gave the command.
pub struct Global {
    pub debug: bool,
    pub no_redact: bool,
    pub timeout: Option<Duration>,
    pub origin: Origin,
    /// One for all of a command's sessions, so that a signal or the time limit ends the later ones too.
    pub stop: Stop,
}

fn flag(id: &'static str, long: &'static str) -> Arg {
    Arg::new(id).long(long).help_heading("Common options")
}

fn switch(id: &'static str, long: &'static str) -> Arg {
    flag(id, long)
        .action(ArgAction::SetTrue)
        .value_parser(FalseyValueParser::new())
        .hide_env_values(true)
}

/// For a command that only reads the file.
pub fn no_redact() -> Arg {
    switch("no_redact", "no-redact").help("Show values that are otherwise masked")
}

/// For a command that connects to hosts.
pub fn flags() -> [Arg; 4] {
    [
        switch("debug", "debug")
            .short('d')
            .env("DEBUG")
            .help("Log every operation to standard error"),
        switch("trace", "trace").env("TRACE").hide(true),
        no_redact(),
        flag("timeout", "timeout")
            .value_name("DURATION")
            .value_parser(humantime::parse_duration)
            .help("Stop after this long, as on Ctrl-C; 0 means no limit"),
    ]
}

/// The flag's values before the command and after it.
fn values<'a, T: Clone + Send + Sync + 'static>(
    matches: &'a ArgMatches,
    id: &'a str,
) -> impl Iterator<Item = &'a T> {
    let levels = std::iter::successors(Some(matches), |level| Some(level.subcommand()?.1));
    levels.filter_map(move |level| level.try_get_one(id).ok()?)
}

impl Global {
    pub fn of(matches: &ArgMatches, origin: Origin) -> Self {
        let is_on = |id| values(matches, id).any(|on: &bool| *on);
        Self {
            debug: is_on("debug") || is_on("trace"),
            no_redact: is_on("no_redact"),
            timeout: values(matches, "timeout").last().copied(),
            origin,
            stop: Stop::default(),
        }
    }
}
