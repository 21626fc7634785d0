//! Asking the operator for a passphrase, a password or a yes.

use std::io::{BufRead, IsTerminal, Write};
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
    let ask = move || {
        let through_program = || {
            let output = std::process::Command::new(std::env::var_os("SSH_ASKPASS")?)
                .arg(&question)
                .output()
                .ok()?;
            output.status.success().then(|| {
                String::from_utf8_lossy(&output.stdout)
                    .lines()
                    .next()
                    .map(str::to_owned)
            })?
        };
        let on_terminal = || above_display(|| rpassword::prompt_password(&question).ok());
        match std::env::var("SSH_ASKPASS_REQUIRE").as_deref() {
            Ok("force") => through_program(),
            Ok("prefer") => through_program().or_else(on_terminal),
            Ok("never") => on_terminal(),
            _ => on_terminal().or_else(through_program),
        }
    };
    tokio::task::spawn_blocking(ask)
        .await
        .ok()
        .flatten()
        .inspect(|answer| crate::secret::remember(answer))
}

/// `None` without a terminal.
pub async fn confirm(question: String) -> Option<bool> {
    let ask = move || {
        above_display(|| {
            write!(std::io::stderr(), "{question} [y/N] ").ok()?;
            let answer = std::io::stdin().lock().lines().next()?.ok()?;
            Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
        })
    };
    if std::io::stdin().is_terminal() {
        tokio::task::spawn_blocking(ask).await.ok().flatten()
    } else {
        None
    }
}
