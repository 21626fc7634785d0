//! The narrow waist below [`super::shell`]: start a command, or open a TCP connection from the host.

use std::process::Stdio;

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, BufReader};

use super::HostError;

/// No more of a command's standard error is kept than this, from its end.
pub const STDERR_LIMIT: usize = 16 << 10;

/// A connection in both directions.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// How a command ended.
pub struct Exit {
    pub status: u32,
    pub stderr: Vec<u8>,
}

/// A running command. Shutting `stdin` down and dropping it gives the command end-of-file.
pub struct RemoteCommand {
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    pub exit: BoxFuture<'static, Result<Exit, HostError>>,
}

/// A way to a host.
#[async_trait]
pub trait Transport: Send + Sync {
    /// Gives `command`, which is one program and its arguments, to the login shell.
    async fn exec(&self, command: &str) -> Result<RemoteCommand, HostError>;

    /// `None` where this transport, or the server, does not forward connections.
    async fn forward(&self, address: &str, port: u16)
    -> Result<Option<Box<dyn Stream>>, HostError>;
}

pub fn keep_tail(kept: &mut Vec<u8>, more: &[u8]) {
    kept.extend_from_slice(more);
    kept.drain(..kept.len().saturating_sub(STDERR_LIMIT));
}

/// The end of what a program or a server has said, on one line.
pub fn last_words(said: &[u8]) -> String {
    let text = crate::secret::scrub(&String::from_utf8_lossy(said));
    let mut lines: Vec<&str> = text.lines().map(str::trim).collect();
    lines.retain(|line| line.contains(char::is_alphanumeric));
    lines.dedup();
    lines[lines.len().saturating_sub(5)..].join(" ")
}

/// Keeps the `ssh` of every hop from asking on the terminal, which it cannot read from its process
/// group; `BatchMode` reaches only the first. Another `proxy`, such as sshpass, may answer itself.
pub fn unattended<'a>(
    command: &'a mut tokio::process::Command,
    proxy: Option<&str>,
) -> &'a mut tokio::process::Command {
    let program = proxy.map_or(Some("ssh"), |proxy| proxy.split_whitespace().next());
    if program.is_some_and(|program| program.rsplit('/').next() == Some("ssh")) {
        let askpass = std::env::var_os("SSH_ASKPASS").unwrap_or_else(|| "false".into());
        command
            .env("SSH_ASKPASS", askpass)
            .env("SSH_ASKPASS_REQUIRE", "force");
    }
    command
}

/// Starts a local program, in a process group of its own so that Ctrl-C does not cut a restart short.
pub fn spawn(command: &mut tokio::process::Command) -> std::io::Result<RemoteCommand> {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()?;
    let (Some(stdin), Some(stdout), Some(mut errors)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(std::io::ErrorKind::BrokenPipe.into());
    };
    let exit = tokio::spawn(async move {
        let (mut stderr, mut buffer) = (Vec::new(), [0; 4096]);
        while let Ok(n @ 1..) = errors.read(&mut buffer).await {
            keep_tail(&mut stderr, &buffer[..n]);
        }
        let status = child.wait().await.map_err(HostError::dropped)?;
        let status = status.code().ok_or_else(|| HostError::dropped(status))?;
        Ok(Exit {
            status: status.unsigned_abs(),
            stderr,
        })
    });
    let exit = Box::pin(async move { exit.await.map_err(HostError::dropped)? });
    Ok(RemoteCommand {
        stdin: Box::new(stdin),
        stdout: BufReader::new(Box::new(stdout)),
        exit,
    })
}

/// The machine that muster runs on.
pub struct Local;

#[async_trait]
impl Transport for Local {
    async fn exec(&self, command: &str) -> Result<RemoteCommand, HostError> {
        spawn(tokio::process::Command::new("sh").args(["-c", command]))
            .map_err(|e| HostError::local("sh".as_ref(), e))
    }

    async fn forward(
        &self,
        address: &str,
        port: u16,
    ) -> Result<Option<Box<dyn Stream>>, HostError> {
        let stream = tokio::net::TcpStream::connect((address, port))
            .await
            .map_err(|e| HostError::Request(e.to_string()))?;
        Ok(Some(Box::new(stream)))
    }
}
