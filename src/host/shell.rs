//! The real [`Machine`]: each operation is a script, run over a transport.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::error::within;
use super::https::Clients;
use super::launcher::{Launcher, START_TIMEOUT, ShellSession, check, complaint};
use super::privilege::Password;
use super::transport::{Exit, Transport};
use super::upload::PendingUpload;
use super::{Attempt, Holder, HostError, HttpRequest, Lease, Machine, Op, Response, scripts};
use crate::config::{Host, HostName};
use crate::facts::Endpoint;
use crate::{digest, secret};

const CANCEL_TIMEOUT: Duration = Duration::from_secs(30);

/// A host with a POSIX shell.
pub struct Shell {
    name: HostName,
    launcher: Arc<Launcher>,
    clients: Clients,
    /// The markers of the cancellable operations that have not been seen to end. Each has a
    /// reference that lives for as long as its caller waits.
    unfinished: Mutex<BTreeMap<String, Weak<()>>>,
}

impl Shell {
    pub fn new(host: &Host, transport: Arc<dyn Transport>, password: Arc<Password>) -> Self {
        let launcher = Arc::new(Launcher::new(host, transport, password));
        Self {
            name: host.name.clone(),
            clients: Clients::new(launcher.clone()),
            launcher,
            unfinished: Mutex::default(),
        }
    }

    async fn end_processes(&self, markers: BTreeSet<String>) -> Result<(), HostError> {
        let step = "ending the step's processes";
        if markers.is_empty() {
            return Ok(());
        }
        let session = self
            .launcher
            .start_as_root(&scripts::for_cancel(&markers))
            .await?;
        let exit = within(step, CANCEL_TIMEOUT, session.exit).await?;
        check(step, &exit?)?;
        self.unfinished()
            .retain(|marker, _| !markers.contains(marker));
        Ok(())
    }

    /// Behind a link that dropped silently, an earlier attempt runs on and keeps the host to itself.
    async fn end_abandoned(&self) -> Result<(), HostError> {
        let mut abandoned = self.unfinished().clone();
        abandoned.retain(|_, caller| caller.strong_count() == 0);
        self.end_processes(abandoned.into_keys().collect()).await
    }

    fn unfinished(&self) -> MutexGuard<'_, BTreeMap<String, Weak<()>>> {
        self.unfinished.lock().expect("no holder panics")
    }

    /// Gives a script its input, and waits for its output and its exit.
    async fn finish(
        &self,
        op: &Op,
        mut session: ShellSession,
    ) -> Result<(Vec<u8>, Exit), HostError> {
        let upload = PendingUpload::begin(op, &mut session).await?;
        let input = async {
            let mut stdin = session.stdin;
            if let Some(upload) = upload {
                upload.send(&self.launcher, &mut stdin).await?;
            }
            let _ = stdin.shutdown().await;
            Ok::<(), HostError>(())
        };
        let mut output = std::pin::pin!(collect(op, session.stdout));
        // A script that ends early stops reading, and the writer would wait for ever.
        let output = tokio::select! {
            fed = input => {
                fed?;
                output.await
            }
            output = &mut output => output,
        };
        Ok((output?, session.exit.await?))
    }
}

async fn collect(op: &Op, mut stdout: impl AsyncRead + Unpin) -> Result<Vec<u8>, HostError> {
    let mut output = Vec::new();
    if let Op::Backup { into: path, .. } | Op::Send { into: path, .. } = op {
        let mut file = tokio::fs::File::create(path)
            .await
            .map_err(|e| HostError::local(path, e))?;
        tokio::io::copy(&mut stdout, &mut file)
            .await
            .map_err(|e| HostError::local(path, e))?;
        file.sync_all()
            .await
            .map_err(|e| HostError::local(path, e))?;
    } else {
        stdout
            .read_to_end(&mut output)
            .await
            .map_err(HostError::dropped)?;
    }
    Ok(output)
}

#[async_trait]
impl Machine for Shell {
    async fn run(&self, op: &Op) -> Result<Vec<u8>, HostError> {
        let began = std::time::Instant::now();
        let marker = digest::nonce();
        let mut script = scripts::for_op(op);
        let waiting = Arc::new(());
        if op.is_cancellable() {
            if op.is_repeatable() {
                self.end_abandoned().await?;
            }
            script = scripts::marked(&marker, &script);
            self.unfinished()
                .insert(marker.clone(), Arc::downgrade(&waiting));
        }
        let session = match op {
            Op::Hook { .. } => self.launcher.start_as_user(&script).await?,
            _ => self.launcher.start_as_root(&script).await?,
        };
        let (output, exit) = within(op.name(), op.deadline(), self.finish(op, session)).await??;
        self.unfinished().remove(&marker);
        tracing::debug!(
            "{}: {}: exit status {} after {:.0?}",
            self.name,
            op.name(),
            exit.status,
            began.elapsed()
        );
        check(op.name(), &exit)?;
        Ok(output)
    }

    async fn cancel(&self) -> Result<(), HostError> {
        let markers = self.unfinished().keys().cloned().collect();
        self.end_processes(markers).await
    }

    async fn request(
        &self,
        endpoint: &Endpoint,
        request: &HttpRequest,
    ) -> Result<Response, HostError> {
        let response = self.clients.send(endpoint, request).await;
        let outcome = response
            .as_ref()
            .map_or_else(ToString::to_string, |response| response.status.to_string());
        tracing::debug!(
            "{}: {} {}: {outcome}",
            self.name,
            request.method,
            percent_encoding::percent_decode_str(&request.path).decode_utf8_lossy()
        );
        response
    }

    async fn lock(&self, holder: &Holder) -> Result<Attempt, HostError> {
        let mut session = self
            .launcher
            .start_as_root(&scripts::for_lock(holder))
            .await?;
        let answer = session.line().await;
        let mut words = answer
            .as_deref()
            .unwrap_or_default()
            .splitn(3, ' ')
            .map(str::to_owned);
        match (words.next().as_deref(), words.next(), words.next()) {
            (Some("taken"), previous, _) => Ok(Attempt::Taken {
                lease: Box::new(session),
                previous,
            }),
            (Some("held"), run, description) => Ok(Attempt::Held(Holder {
                run: run.unwrap_or_default(),
                description: secret::scrub(
                    &description.unwrap_or_else(|| "a run that has just begun".to_owned()),
                ),
            })),
            _ => {
                let exit = timeout(START_TIMEOUT, session.exit)
                    .await
                    .map_err(HostError::dropped)??;
                Err(HostError::Failed {
                    step: "taking the lock",
                    status: exit.status,
                    stderr: complaint(&exit),
                })
            }
        }
    }
}

impl ShellSession {
    async fn line(&mut self) -> Result<String, HostError> {
        let mut line = String::new();
        match timeout(Duration::from_secs(15), self.stdout.read_line(&mut line)).await {
            Ok(Ok(1..)) => Ok(line.trim().to_owned()),
            _ => Err(HostError::dropped("the lock's session does not answer")),
        }
    }
}

#[async_trait]
impl Lease for ShellSession {
    async fn renew(&mut self) -> Result<(), HostError> {
        self.stdin
            .write_all(b"\n")
            .await
            .map_err(HostError::dropped)?;
        self.line().await.map(drop)
    }

    async fn release(self: Box<Self>) {
        let Self {
            mut stdin,
            exit,
            stdout: _unread,
        } = *self;
        let _ = stdin.shutdown().await;
        drop(stdin);
        // If the host does not answer, it frees the lock when the renewals stop.
        let _ = timeout(Duration::from_secs(5), exit).await;
    }
}
