//! The `openSSH` transport: this machine's own `ssh` program.

use std::path::PathBuf;

use async_trait::async_trait;
use futures::TryFutureExt;
use tokio::process::Command;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;

use super::HostError;
use super::ssh::{known_hosts, settings};
use super::transport::{self, Exit, RemoteCommand, Stream, Transport};
use crate::config::Login;

/// Logins under way at once. They may all pass through one bastion, which by default drops
/// connections once ten have not yet logged in.
static LOGGING_IN: Semaphore = Semaphore::const_new(8);

/// The status of `ssh` when it fails itself, and also when the command ends with that.
const SSH_FAILED: u32 = 255;
/// A line on standard error that tells the second case from the first.
const COMMAND_FAILED: &str = "--muster-exit-255--";

/// `command` is a program and its arguments. This means the same to sh, bash, fish and tcsh.
fn wrapped(command: &str) -> String {
    format!(
        r#"sh -c '"$@"; s=$?; [ $s -ne {SSH_FAILED} ] || echo {COMMAND_FAILED} >&2; exit $s' sh {command}"#
    )
}

/// How the command ended, or why `ssh` cannot tell.
fn interpret(exit: Exit, user: String) -> Result<Exit, HostError> {
    if exit.status != SSH_FAILED {
        return Ok(exit);
    }
    let stderr = String::from_utf8_lossy(&exit.stderr);
    if let Some((own, _)) = stderr.rsplit_once(COMMAND_FAILED) {
        return Ok(Exit {
            status: exit.status,
            stderr: own.into(),
        });
    }
    let cause = match transport::last_words(&exit.stderr) {
        words if words.is_empty() => "ssh ended".to_owned(),
        words => words,
    };
    Err(if stderr.contains("Host key verification failed") {
        HostError::HostKey(cause)
    } else if stderr.contains("Permission denied") {
        HostError::Login { user, cause }
    } else if stderr.contains("ssh: ") {
        HostError::Unreachable(cause)
    } else {
        HostError::Dropped(cause)
    })
}

/// One host, reached by running `ssh`.
pub struct OpenSsh {
    login: Login,
    config_path: Option<PathBuf>,
    /// Holds the control socket.
    directory: Option<tempfile::TempDir>,
    arguments: OnceCell<Vec<String>>,
    proxy_command: OnceCell<String>,
}

/// The path of a socket must be short, which $TMPDIR on macOS is not.
fn socket_directory() -> Option<tempfile::TempDir> {
    tempfile::Builder::new()
        .prefix("muster")
        .tempdir_in("/tmp")
        .ok()
}

impl OpenSsh {
    pub fn new(login: Login, config_path: Option<PathBuf>, multiplex: bool) -> Self {
        let directory = if multiplex { socket_directory() } else { None };
        Self {
            login,
            config_path,
            directory,
            arguments: OnceCell::new(),
            proxy_command: OnceCell::new(),
        }
    }

    async fn try_login(&self, arguments: &[String]) -> Result<Exit, HostError> {
        let exit = self.start(arguments, "true")?.exit;
        timeout(settings::PATIENCE, exit)
            .await
            .map_err(|_| settings::too_slow("the login"))?
    }

    async fn log_in(&self) -> Result<Vec<String>, HostError> {
        let mut arguments = settings::arguments(&self.login, self.config_path.as_deref());
        // Of two values for one option, ssh takes the first.
        if let Some(path) = known_hosts::named_file() {
            arguments.insert(0, format!("-oUserKnownHostsFile=\"{}\"", path.display()));
        }
        let mut options = vec![
            "BatchMode=yes",
            "ConnectTimeout=15",
            "ServerAliveInterval=5",
            "ClearAllForwardings=yes",
        ];
        options.extend(["RequestTTY=no", "RemoteCommand=none"]);
        let settings = settings::SshSettings::query(&arguments, &self.login).await?;
        if let Some(command) = settings.get("proxycommand") {
            self.proxy_command
                .get_or_init(async || command.to_owned())
                .await;
        }
        match settings.get("stricthostkeychecking") {
            Some("ask") => options.push("StrictHostKeyChecking=accept-new"),
            Some("false" | "no" | "off") => tracing::warn!(
                "the host key of {} is not checked, as StrictHostKeyChecking is off",
                self.login.address
            ),
            _ => {}
        }
        arguments.extend(options.iter().map(|option| format!("-o{option}")));
        let mut alone = arguments.clone();
        alone.extend(["-oControlPath=none", "-oControlPersist=no"].map(str::to_owned));
        match &self.directory {
            Some(directory) => {
                let socket = format!("-oControlPath={}/s", directory.path().display());
                let shared = ["-oControlMaster=auto", "-oControlPersist=60", &socket];
                arguments.extend(shared.map(str::to_owned));
            }
            None => arguments.clone_from(&alone),
        }

        let _permit = LOGGING_IN.acquire().await;
        let has_proxy = settings
            .get("proxyjump")
            .or(settings.get("proxycommand"))
            .is_some();
        let exit = match self.try_login(&arguments).await {
            // A connection that is to persist throws away what its proxy says.
            Err(HostError::Dropped(_)) if has_proxy && arguments != alone => {
                self.try_login(&alone).await?
            }
            exit => exit?,
        };
        let stderr = String::from_utf8_lossy(&exit.stderr);
        for line in stderr
            .lines()
            .filter(|line| line.contains("Permanently added"))
        {
            tracing::warn!("{line}");
        }
        Ok(arguments)
    }

    fn start(&self, arguments: &[String], command: &str) -> Result<RemoteCommand, HostError> {
        let process = transport::spawn(
            transport::unattended(
                &mut Command::new("ssh"),
                self.proxy_command.get().map(String::as_str),
            )
            .args(arguments)
            .args(["--", &self.login.address, command]),
        );
        let mut process =
            process.map_err(|e| HostError::Settings(format!("cannot run ssh: {e}")))?;
        let user = self
            .login
            .user
            .clone()
            .unwrap_or_else(|| "ssh_config's user".to_owned());
        process.exit = Box::pin(async move { interpret(process.exit.await?, user) });
        Ok(process)
    }
}

#[async_trait]
impl Transport for OpenSsh {
    async fn exec(&self, command: &str) -> Result<RemoteCommand, HostError> {
        let arguments = self.arguments.get_or_try_init(|| self.log_in()).await?;
        let mut process = self.start(arguments, &wrapped(command))?;
        process.exit = Box::pin(process.exit.map_err(HostError::after_a_login));
        Ok(process)
    }

    async fn forward(&self, _: &str, _: u16) -> Result<Option<Box<dyn Stream>>, HostError> {
        // `ssh -W` shows a refusal only as a stream that ends, so the bridge is used throughout.
        Ok(None)
    }
}

impl Drop for OpenSsh {
    fn drop(&mut self) {
        if let (Some(arguments), Some(_)) = (self.arguments.get(), &self.directory) {
            // Should this fail, ControlPersist ends the connection.
            let _ = std::process::Command::new("ssh")
                .args(arguments)
                .args(["-O", "exit", "--", &self.login.address])
                .output();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A local shell stands for `ssh`, which passes the status and the output on.
    async fn outcome(command: &str) -> Result<Exit, HostError> {
        let process = transport::Local.exec(command).await?;
        interpret(process.exit.await?, "root".to_owned())
    }

    #[tokio::test]
    async fn a_commands_own_status_of_255_is_no_lost_connection() {
        for status in [0, 3, 255] {
            let command = format!("sh -c 'echo Permission denied >&2; exit {status}'");
            let exit = outcome(&wrapped(&command)).await.unwrap();
            assert_eq!(exit.status, status);
            assert_eq!(exit.stderr, b"Permission denied\n");
        }
        let lost = outcome("exit 255").await;
        assert!(matches!(lost, Err(HostError::Dropped(_))));
    }
}
