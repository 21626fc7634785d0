//! The built-in SSH client: one connection a host, made again when it drops.

mod auth;
mod dial;
mod known_hosts;
pub mod settings;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use russh::{ChannelMsg, ChannelOpenFailure};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

pub use dial::Dialer;
use dial::Link;

use super::HostError;
use super::transport::{Exit, Process, Stream, Transport, keep_tail};
use crate::config::Login;

const OPEN_TIMEOUT: Duration = Duration::from_secs(20);

pub struct Ssh {
    link: Link,
    dialer: Arc<Dialer>,
    forwarding_refused: AtomicBool,
}

impl Ssh {
    pub fn new(login: Login, dialer: Arc<Dialer>) -> Self {
        Self {
            link: Link::new(login, true),
            dialer,
            forwarding_refused: AtomicBool::new(false),
        }
    }
}

#[async_trait]
impl Transport for Ssh {
    async fn exec(&self, command: &str) -> Result<Process, HostError> {
        let connection = self.link.connection(&self.dialer, 0).await?;
        let channel = timeout(OPEN_TIMEOUT, connection.channel_open_session()).await;
        let (mut reader, writer) = channel
            .map_err(HostError::dropped)?
            .map_err(HostError::dropped)?
            .split();
        writer
            .exec(false, command)
            .await
            .map_err(HostError::dropped)?;
        let stdin = Box::new(writer.make_writer());
        let (mut pipe, stdout) = tokio::io::duplex(64 << 10);
        // Reading has to go on while the caller writes, or the whole connection stalls.
        let pump = tokio::spawn(async move {
            let (mut status, mut stderr) = (None, Vec::new());
            let (mut abandoned, mut to_caller) = tokio::io::split(&mut pipe);
            loop {
                let mut nothing = [0];
                let message = tokio::select! {
                    message = reader.wait() => message,
                    _ = tokio::io::AsyncReadExt::read(&mut abandoned, &mut nothing) => None,
                };
                match message {
                    Some(ChannelMsg::Data { data }) => drop(to_caller.write_all(&data).await),
                    Some(ChannelMsg::ExtendedData { data, .. }) => keep_tail(&mut stderr, &data),
                    Some(ChannelMsg::ExitStatus { exit_status }) => status = Some(exit_status),
                    Some(ChannelMsg::Close) | None => break,
                    Some(_) => {}
                }
            }
            let _ = writer.close().await;
            // A link that stalls ends the channel without a status.
            status
                .map(|status| Exit { status, stderr })
                .ok_or_else(|| HostError::dropped("no exit status arrived"))
        });
        Ok(Process {
            stdin,
            stdout: Box::new(stdout),
            exit: Box::pin(async { pump.await.map_err(HostError::dropped)? }),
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
        match connection
            .channel_open_direct_tcpip(address, port.into(), "127.0.0.1", 0)
            .await
        {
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
