//! Asking the operator for a passphrase, a password or a yes.

use std::io::{BufRead, IsTerminal, Write};
use std::process::Command;
use std::sync::OnceLock;

use indicatif::MultiProgress;

/// The live display, if there is one, which has to make way for a question.
pub static DISPLAY: OnceLock<MultiProgress> = OnceLock::new();

/// Runs `write` with the live display cleared.
pub fn above_display<T>(write: impl FnOnce() -> T) -> T {
    match DISPLAY.get() {
        Some(display) => display.suspend(write),
        None => write(),
    }
}

/// Asks through `SSH_ASKPASS` where ssh would, else on the terminal. `None` if nobody can be asked.
pub async fn secret(question: String) -> Option<String> {
    let asking = tokio::task::spawn_blocking(move || ask_secret(&question));
    let answer = asking.await.ok().flatten()?;
    crate::secret::remember(&answer);
    Some(answer)
}

fn ask_secret(question: &str) -> Option<String> {
    match std::env::var("SSH_ASKPASS_REQUIRE").as_deref() {
        Ok("force") => ask_through_program(question),
        Ok("prefer") => ask_through_program(question).or_else(|| ask_on_terminal(question)),
        Ok("never") => ask_on_terminal(question),
        _ => ask_on_terminal(question).or_else(|| ask_through_program(question)),
    }
}

fn ask_through_program(question: &str) -> Option<String> {
    let program = std::env::var_os("SSH_ASKPASS")?;
    let output = Command::new(program).arg(question).output().ok()?;
    if !output.status.success() {
        return None;
    }
    let answer = String::from_utf8_lossy(&output.stdout);
    answer.lines().next().map(str::to_owned)
}

fn ask_on_terminal(question: &str) -> Option<String> {
    above_display(|| rpassword::prompt_password(question).ok())
}

/// `None` without a terminal.
pub async fn confirm(question: String) -> Option<bool> {
    if !std::io::stdin().is_terminal() {
        return None;
    }
    let asking = tokio::task::spawn_blocking(move || above_display(|| ask_yes_or_no(&question)));
    asking.await.ok().flatten()
}

fn ask_yes_or_no(question: &str) -> Option<bool> {
    write!(std::io::stderr(), "{question} [y/N] ").ok()?;
    let answer = std::io::stdin().lock().lines().next()?.ok()?;
    Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
