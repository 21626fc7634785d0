//! The built-in SSH client: one connection a host, made again when it drops.

mod auth;
mod dial;
pub(super) mod known_hosts;
mod proposal;
mod revoked;
pub mod settings;
mod verifier;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use russh::client::Msg;
use russh::{ChannelMsg, ChannelOpenFailure, ChannelReadHalf, ChannelWriteHalf};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader, DuplexStream};
use tokio::time::timeout;

pub use dial::Dialer;
use dial::Link;
use settings::NamedIn;

use super::HostError;
use super::transport::{Exit, RemoteCommand, Stream, Transport, keep_tail};
use crate::config::Login;

const OPEN_TIMEOUT: Duration = Duration::from_secs(20);

/// The [`Transport`] to a host with an `ssh` section. It connects when it is first used.
pub struct Ssh {
    link: Link,
    dialer: Arc<Dialer>,
    forwarding_refused: AtomicBool,
}

impl Ssh {
    pub fn new(login: Login, dialer: Arc<Dialer>) -> Self {
        Self {
            link: Link::new(login, NamedIn::ClusterFile),
            dialer,
            forwarding_refused: AtomicBool::new(false),
        }
    }
}

/// Copies a command's output into `pipe` until the command ends or the caller drops its end.
async fn pump(
    mut reader: ChannelReadHalf,
    writer: ChannelWriteHalf<Msg>,
    mut pipe: DuplexStream,
) -> Result<Exit, HostError> {
    let mut status = None;
    let mut stderr = Vec::new();
    let (mut abandoned, mut to_caller) = tokio::io::split(&mut pipe);
    loop {
        let mut nothing = [0];
        let message = tokio::select! {
            message = reader.wait() => message,
            _ = abandoned.read(&mut nothing) => None,
        };
        match message {
            Some(ChannelMsg::Data { data }) => {
                let _ = to_caller.write_all(&data).await;
            }
            Some(ChannelMsg::ExtendedData { data, .. }) => keep_tail(&mut stderr, &data),
            Some(ChannelMsg::ExitStatus { exit_status }) => status = Some(exit_status),
            Some(ChannelMsg::Close) | None => break,
            Some(_) => {}
        }
    }
    let _ = writer.close().await;
    match status {
        Some(status) => Ok(Exit { status, stderr }),
        // A link that stalls ends the channel without a status.
        None => Err(HostError::dropped("no exit status arrived")),
    }
}

#[async_trait]
impl Transport for Ssh {
    async fn exec(&self, command: &str) -> Result<RemoteCommand, HostError> {
        let connection = self.link.connection(&self.dialer, 0).await?;
        let channel = match timeout(OPEN_TIMEOUT, connection.channel_open_session()).await {
            Ok(opened) => opened.map_err(HostError::dropped)?,
            Err(elapsed) => return Err(HostError::dropped(elapsed)),
        };
        let (reader, writer) = channel.split();
        writer
            .exec(false, command)
            .await
            .map_err(HostError::dropped)?;
        let stdin = Box::new(writer.make_writer());
        let (pipe, stdout) = tokio::io::duplex(64 << 10);
        // Reading has to go on while the caller writes, or the whole connection stalls.
        let pumping = tokio::spawn(pump(reader, writer, pipe));
        Ok(RemoteCommand {
            stdin,
            stdout: BufReader::new(Box::new(stdout)),
            exit: Box::pin(async { pumping.await.map_err(HostError::dropped)? }),
        })
    }

    async fn forward(
        &self,
        address: &str,
        port: u16,
    ) -> Result<Option<Box<dyn Stream>>, HostError> {
        if self.forwarding_refused.load(Ordering::Relaxed) {
            return Ok(None);
        }
        let connection = self.link.connection(&self.dialer, 0).await?;
        let opening = connection.channel_open_direct_tcpip(address, port.into(), "127.0.0.1", 0);
        match opening.await {
            Ok(channel) => Ok(Some(Box::new(channel.into_stream()))),
            Err(russh::Error::ChannelOpenFailure(ChannelOpenFailure::ConnectFailed)) => Err(
                HostError::Request(format!("nothing listens on port {port}")),
            ),
            Err(russh::Error::ChannelOpenFailure(_)) => {
                self.forwarding_refused.store(true, Ordering::Relaxed);
                Ok(None)
            }
            Err(error) => Err(HostError::dropped(error)),
        }
    }
}
