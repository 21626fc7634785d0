//! Starts scripts on one host, as root or as the user, with the noise of profiles and banners cut
//! from their output.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::error::within;
use super::privilege::{self, Escalation, Password};
use super::transport::{self, Exit, RemoteCommand, Stream, Transport};
use super::{HostError, scripts};
use crate::config::{Connection, Host};
use crate::secret;

/// Printed on both outputs once the script has started, and is root where it has to be.
const STARTED: &str = "--muster-started--";
/// Only root owns /proc, and where the shell can tell, that saves starting `id`.
const IS_ROOT: &str = "[ -O /proc ] 2>/dev/null || [ \"$(id -u)\" = 0 ] || exit 1\n";
/// A shell's status for a program that it does not find.
const NOT_FOUND: u32 = 127;
/// Time for a login shell and sudo to get as far as the script.
pub const START_TIMEOUT: Duration = Duration::from_secs(60);

/// A script that has started.
pub type ShellSession = RemoteCommand;

enum Launch {
    Started(ShellSession),
    /// The exit status, and what was said in place of starting the script.
    Refused(u32, String),
}

/// Knows how to become root on one host.
pub struct Launcher {
    transport: Arc<dyn Transport>,
    escalations: [Escalation; 4],
    escalation: OnceCell<Escalation>,
    password: Arc<Password>,
}

/// What a script itself wrote to standard error.
pub fn complaint(exit: &Exit) -> String {
    let stderr = String::from_utf8_lossy(&exit.stderr);
    secret::scrub(stderr.rsplit(STARTED).next().unwrap_or_default().trim())
}

/// Makes an error of a script's failure.
pub fn check(step: &'static str, exit: &Exit) -> Result<(), HostError> {
    match exit.status {
        0 => Ok(()),
        status => Err(HostError::Failed {
            step,
            status,
            stderr: complaint(exit),
        }),
    }
}

fn announced(script: &str) -> String {
    format!("printf '\\n%s\\n' {STARTED}; echo {STARTED} >&2\n{script}")
}

impl ShellSession {
    /// sudo-rs 0.2.5 and older read ahead of the password, so the script waits until the shell asks for it.
    async fn has_started(&mut self, password: Option<&str>, script: &str) -> bool {
        if let Some(password) = password
            && !self
                .is_answered(&format!("{password}\n"), scripts::LISTENING)
                .await
        {
            return false;
        }
        self.is_answered(script, STARTED).await
    }

    /// Sends `input`, and reads up to `marker`. A failed write shows as a missing marker.
    async fn is_answered(&mut self, input: &str, marker: &str) -> bool {
        let _ = self.stdin.write_all(input.as_bytes()).await;
        let mut line = Vec::new();
        while self
            .stdout
            .read_until(b'\n', &mut line)
            .await
            .is_ok_and(|n| n > 0)
        {
            if line.trim_ascii() == marker.as_bytes() {
                return true;
            }
            line.clear();
        }
        false
    }
}

impl Launcher {
    pub fn new(host: &Host, transport: Arc<dyn Transport>, password: Arc<Password>) -> Self {
        let user = match &host.connection {
            Connection::Ssh(login) | Connection::OpenSsh { login, .. } => login.user.as_deref(),
            Connection::Local => None,
        };
        Self {
            transport,
            escalations: Escalation::in_order(user),
            escalation: OnceCell::new(),
            password,
        }
    }

    async fn launch(
        &self,
        escalation: Escalation,
        password: Option<&str>,
        input: &str,
    ) -> Result<Launch, HostError> {
        let mut session = self.transport.exec(&escalation.command()).await?;
        let starting = session.has_started(password, input);
        if within("starting a shell", START_TIMEOUT, starting).await? {
            return Ok(Launch::Started(session));
        }
        let exit = timeout(START_TIMEOUT, session.exit)
            .await
            .map_err(HostError::dropped)??;
        Ok(Launch::Refused(exit.status, complaint(&exit)))
    }

    async fn launch_as_root(
        &self,
        escalation: Escalation,
        script: &str,
    ) -> Result<Launch, HostError> {
        let check = if escalation == Escalation::Direct {
            IS_ROOT
        } else {
            ""
        };
        let input = scripts::framed(&format!("{check}{}", announced(script)));
        if escalation != Escalation::SudoWithPassword {
            return self.launch(escalation, None, &input).await;
        }
        let Some(password) = self.password.get().await else {
            let why = "sudo wants a password, and there is no terminal or MUSTER_SUDO_PASSWORD";
            return Ok(Launch::Refused(1, why.to_owned()));
        };
        self.launch(escalation, Some(password), &input).await
    }

    /// sudo would take the script for a second attempt and wait for a third, so a password is tried
    /// alone first.
    async fn check_password(&self) -> Result<(), HostError> {
        let Some(password) = self.password.get().await else {
            return Ok(());
        };
        let RemoteCommand {
            mut stdin,
            exit,
            stdout: _unread,
        } = self.transport.exec(&privilege::password_trial()).await?;
        let _ = stdin.write_all(format!("{password}\n").as_bytes()).await;
        let _ = stdin.shutdown().await;
        drop(stdin);
        let exit = timeout(START_TIMEOUT, exit)
            .await
            .map_err(HostError::dropped)??;
        match exit.status {
            0 => Ok(()),
            _ => Err(HostError::Privilege(format!(
                "sudo refuses: {}",
                transport::last_words(&exit.stderr)
            ))),
        }
    }

    /// Tries each escalation with the script itself, which is left running in `started`.
    async fn find_escalation(
        &self,
        script: &str,
        started: &mut Option<ShellSession>,
    ) -> Result<Escalation, HostError> {
        let mut said: Vec<String> = Vec::new();
        let mut has_sudo = false;
        for escalation in self.escalations {
            if escalation == Escalation::SudoWithPassword {
                if !has_sudo {
                    break;
                }
                self.check_password().await?;
            }
            match self.launch_as_root(escalation, script).await? {
                Launch::Started(session) => {
                    *started = Some(session);
                    return Ok(escalation);
                }
                Launch::Refused(status, text) => {
                    has_sudo |= escalation == Escalation::Sudo && status != NOT_FOUND;
                    said.extend(text.lines().next_back().map(str::to_owned));
                }
            }
        }
        let said = said.join("; ");
        Err(HostError::Privilege(format!(
            "the user is not root, and neither sudo nor doas lets it be ({said})"
        )))
    }

    pub async fn start_as_root(&self, script: &str) -> Result<ShellSession, HostError> {
        let mut started = None;
        let escalation = *self
            .escalation
            .get_or_try_init(|| self.find_escalation(script, &mut started))
            .await?;
        if let Some(session) = started {
            return Ok(session);
        }
        match self.launch_as_root(escalation, script).await? {
            Launch::Started(session) => Ok(session),
            Launch::Refused(_, why) => Err(HostError::Privilege(why)),
        }
    }

    pub async fn start_as_user(&self, script: &str) -> Result<ShellSession, HostError> {
        let input = scripts::framed(&announced(script));
        match self.launch(Escalation::Direct, None, &input).await? {
            Launch::Started(session) => Ok(session),
            Launch::Refused(_, stderr) => Err(HostError::Failed {
                step: "starting sh",
                status: 1,
                stderr,
            }),
        }
    }

    /// A TCP connection from the host: forwarded, or else through a program there.
    pub async fn connect(&self, address: &str, port: u16) -> Result<Box<dyn Stream>, HostError> {
        if let Some(stream) = self.transport.forward(address, port).await? {
            return Ok(stream);
        }
        let session = self
            .start_as_user(&scripts::for_bridge(address, port))
            .await?;
        Ok(Box::new(tokio::io::join(session.stdout, session.stdin)))
    }
}
