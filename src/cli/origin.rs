//! Who runs muster, and with what command line, for the lock and the history.

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, Command};

use crate::history::Origin;
use crate::mask::{self, MASK};

/// The person behind a CI job or a sudo comes before the account.
const USER_VARIABLES: [&str; 5] = [
    "GITHUB_ACTOR",
    "GITLAB_USER_LOGIN",
    "SUDO_USER",
    "USER",
    "LOGNAME",
];

/// The flags whose values are names, paths or numbers. Any other value may be a secret.
const PLAIN: &str = "config k0s_version concurrency hosts evict_taint concurrent_uploads skip_preflight \
    format output restore_from kubeconfig_out prune plan keep timeout issue group expires merge \
    archive verify lost allow until resume max_unavailable default_timeout";

pub fn user() -> String {
    let mut values = USER_VARIABLES.iter().flat_map(std::env::var);
    values
        .find(|name| !name.is_empty())
        .unwrap_or_else(|| "muster".to_owned())
}

pub fn machine() -> String {
    gethostname::gethostname().display().to_string()
}

fn masked(id: &str, value: &str) -> String {
    match (id, value.split_once(['=', ' '])) {
        _ if PLAIN.split(' ').any(|plain| plain == id) => value.to_owned(),
        ("run" | "command", _) => mask::program(value),
        ("add_flag" | "remove_flag" | "env" | "set" | "unset", Some((name, _))) => {
            format!("{name}={MASK}")
        }
        ("add_flag" | "remove_flag" | "unset", None) => value.to_owned(),
        _ => MASK.to_owned(),
    }
}

fn words_of(arg: &Arg, matches: &ArgMatches) -> Vec<String> {
    let id = arg.get_id().as_str();
    let raw = matches.get_raw(id).into_iter().flatten();
    let values: Vec<String> = raw
        .map(|value| value.to_string_lossy().into_owned())
        .collect();
    match arg.get_long() {
        None => vec!["--".to_owned(), masked(id, &values.join(" "))],
        Some(long) if values.is_empty() || !arg.get_action().takes_values() => {
            vec![format!("--{long}")]
        }
        Some(long) => {
            let shown = Vec::from_iter(values.iter().map(|value| masked(id, value)));
            let shown = shown.join(",");
            let quote = if shown.contains([' ', '!']) { "'" } else { "" };
            vec![format!("--{long}={quote}{shown}{quote}")]
        }
    }
}

/// The command line in its long form, masked whether or not `--no-redact` is on it.
fn command_line(command: &Command, matches: &ArgMatches) -> Vec<String> {
    let mut words = vec![command.get_name().to_owned()];

    for arg in command.get_arguments() {
        if matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine) {
            words.extend(words_of(arg, matches));
        }
    }
    if let Some((name, inner)) = matches.subcommand()
        && let Some(subcommand) = command.find_subcommand(name)
    {
        words.extend(command_line(subcommand, inner));
    }
    words
}

/// The driver adds the commit.
pub fn of(command: &Command, matches: &ArgMatches) -> Origin {
    Origin {
        user: user(),
        machine: machine(),
        command: command_line(command, matches).join(" "),
        muster_version: env!("CARGO_PKG_VERSION").to_owned(),
        ..Origin::default()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_command_line_keeps_its_flags_and_loses_their_secrets() {
        for (typed, kept) in [
            (
                "apply --allow delete-volumes",
                "apply --allow=delete-volumes",
            ),
            (
                "restart --hosts 'worker,!h3' --run 'apt-get -y hunter2' --reboot-if-needed",
                "restart --hosts='worker,!h3' --run='apt-get ***' --reboot-if-needed",
            ),
            ("restart --run 'TOKEN=hunter2 update'", "restart --run=***"),
            ("exec -- mysql -phunter2", "exec -- mysql ***"),
            (
                "patch --env A=hunter2 --add-flag '--token hunter2' --set a.b=hunter2 -p hunter2 --apply",
                "patch --set=a.b=*** --patch=*** --add-flag=--token=*** --env=A=*** --apply",
            ),
            ("apply --prune -c a.yaml", "apply --config=a.yaml --prune"),
        ] {
            let command = <crate::cli::Cli as clap::CommandFactory>::command();
            let words = shlex::split(&format!("muster {typed}")).unwrap();
            let matches = command.clone().get_matches_from(words);
            assert_eq!(
                super::of(&command, &matches).command,
                format!("muster {kept}")
            );
        }
    }
}
