//! The real [`Machine`]: scripts run as root over a transport, with the noise of profiles and
//! banners cut from their output.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::https::Clients;
use super::privilege::{Password, Way};
use super::transport::{Exit, Process, Stream, Transport};
use super::{
    Attempt, Endpoint, Holder, HostError, Lease, Machine, Op, Payload, Request, Response, scripts,
};
use crate::config::{Connection, Host, HostName};
use crate::secret;

/// Printed on both outputs once the script has started, and is root where it has to be.
const STARTED: &str = "--muster-started--";
/// Only root owns /proc, and where the shell can tell, that saves starting `id`.
const IS_ROOT: &str = "[ -O /proc ] 2>/dev/null || [ \"$(id -u)\" = 0 ] || exit 1\n";
/// Time for a login shell and sudo to get as far as the script.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const CHUNK: usize = 256 << 10;

/// A script that has started.
struct Session {
    stdin: Box<dyn AsyncWrite + Send + Unpin>,
    stdout: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
    exit: BoxFuture<'static, Result<Exit, HostError>>,
}

/// Starts scripts on one host.
pub struct Launcher {
    transport: Arc<dyn Transport>,
    probably_root: bool,
    way: OnceCell<Way>,
    password: Arc<Password>,
}

fn complaint(exit: &Exit) -> String {
    let stderr = String::from_utf8_lossy(&exit.stderr);
    secret::scrub(stderr.rsplit(STARTED).next().unwrap_or_default().trim())
}

impl Launcher {
    /// The inner error is what was said instead of starting the script.
    async fn try_start(
        &self,
        way: Way,
        script: &str,
        as_root: bool,
    ) -> Result<Result<Session, String>, HostError> {
        let check = if as_root && way == Way::Direct {
            IS_ROOT
        } else {
            ""
        };
        let mut input = scripts::framed(&format!(
            "{check}printf '\\n%s\\n' {STARTED}; echo {STARTED} >&2\n{script}"
        ));
        if way == Way::SudoWithPassword {
            let Some(password) = self.password.get().await else {
                return Ok(Err(
                    "sudo wants a password, and there is no terminal or MUSTER_SUDO_PASSWORD"
                        .to_owned(),
                ));
            };
            input = format!("{password}\n{input}");
        }
        let Process {
            mut stdin,
            stdout,
            exit,
        } = self.transport.exec(&way.command()).await?;
        let mut stdout = BufReader::new(stdout);
        let start = async {
            // A failed write shows as a missing marker.
            let _ = stdin.write_all(input.as_bytes()).await;
            let mut line = Vec::new();
            while stdout
                .read_until(b'\n', &mut line)
                .await
                .is_ok_and(|n| n > 0)
            {
                if line.trim_ascii() == STARTED.as_bytes() {
                    return true;
                }
                line.clear();
            }
            false
        };
        match timeout(START_TIMEOUT, start).await {
            Ok(true) => Ok(Ok(Session {
                stdin,
                stdout,
                exit,
            })),
            Ok(false) => Ok(Err(complaint(&exit.await?))),
            Err(_) => Err(HostError::TimedOut {
                step: "starting a shell",
                after: START_TIMEOUT,
            }),
        }
    }

    /// sudo would take the script for a second attempt and wait for a third, so a password is tried
    /// alone first.
    async fn check_password(&self) -> Result<(), HostError> {
        let Some(password) = self.password.get().await else {
            return Ok(());
        };
        let Process {
            mut stdin,
            exit,
            stdout: _unread,
        } = self
            .transport
            .exec(&Way::SudoWithPassword.command())
            .await?;
        let _ = stdin.write_all(format!("{password}\n").as_bytes()).await;
        let _ = stdin.shutdown().await;
        drop(stdin);
        let exit = timeout(START_TIMEOUT, exit)
            .await
            .map_err(HostError::dropped)??;
        let said = complaint(&exit);
        match said
            .lines()
            .find(|line| line.contains("incorrect password") || line.contains("sudoers"))
        {
            Some(line) => Err(HostError::Privilege(line.to_owned())),
            None => Ok(()),
        }
    }

    async fn start_as_root(&self, script: &str) -> Result<Session, HostError> {
        let mut first = None;
        let find = async {
            let mut said = Vec::new();
            for way in Way::in_order(self.probably_root) {
                if way == Way::SudoWithPassword {
                    if !said.iter().any(|text: &String| {
                        text.contains("password") || text.contains("authentication")
                    }) {
                        break;
                    }
                    self.check_password().await?;
                }
                match self.try_start(way, script, true).await? {
                    Ok(session) => {
                        first = Some(session);
                        return Ok(way);
                    }
                    Err(text) => said.extend(text.lines().next_back().map(str::to_owned)),
                }
            }
            Err(HostError::Privilege(format!(
                "the user is not root, and neither sudo nor doas lets it be ({})",
                said.join("; ")
            )))
        };
        let way = *self.way.get_or_try_init(|| find).await?;
        match first {
            Some(session) => Ok(session),
            None => self
                .try_start(way, script, true)
                .await?
                .map_err(HostError::Privilege),
        }
    }

    async fn start_as_user(&self, script: &str) -> Result<Session, HostError> {
        let started = self.try_start(Way::Direct, script, false).await?;
        started.map_err(|stderr| HostError::Failed {
            step: "starting sh",
            status: 1,
            stderr,
        })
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

pub struct Shell {
    name: HostName,
    launcher: Arc<Launcher>,
    clients: Clients,
}

impl Shell {
    pub fn new(host: &Host, transport: Arc<dyn Transport>, password: Arc<Password>) -> Self {
        let probably_root = match &host.connection {
            Connection::Ssh(login) | Connection::OpenSsh { login, .. } => {
                login.user.as_deref().is_none_or(|user| user == "root")
            }
            Connection::Local => true,
        };
        let launcher = Arc::new(Launcher {
            transport,
            probably_root,
            way: OnceCell::new(),
            password,
        });
        Self {
            name: host.name.clone(),
            clients: Clients::new(launcher.clone()),
            launcher,
        }
    }
}

/// Writes an operation's payload. A write that fails is explained by the script's exit.
async fn feed(op: &Op, mut stdin: Box<dyn AsyncWrite + Send + Unpin>) -> Result<(), HostError> {
    let payload = if let Op::Stage(files) = op {
        files
            .first()
            .filter(|file| !file.is_small())
            .map(|file| &file.payload)
    } else {
        None
    };
    match payload {
        Some(Payload::Text(text)) => drop(stdin.write_all(text.as_bytes()).await),
        Some(Payload::Local { path, sent }) => {
            let mut file = tokio::fs::File::open(path)
                .await
                .map_err(|e| HostError::local(path, e))?;
            let mut buffer = vec![0; CHUNK];
            sent.store(0, Ordering::Relaxed);
            while let n @ 1.. = file
                .read(&mut buffer)
                .await
                .map_err(|e| HostError::local(path, e))?
            {
                if stdin.write_all(&buffer[..n]).await.is_err() {
                    break;
                }
                sent.fetch_add(n as u64, Ordering::Relaxed);
            }
        }
        _ => {}
    }
    let _ = stdin.shutdown().await;
    Ok(())
}

async fn collect(op: &Op, mut stdout: impl AsyncRead + Unpin) -> Result<Vec<u8>, HostError> {
    let mut output = Vec::new();
    if let Op::Backup {
        into: Some(path), ..
    } = op
    {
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
        let (script, began) = (scripts::for_op(op), std::time::Instant::now());
        let Session {
            stdin,
            stdout,
            exit,
        } = match op {
            Op::Hook { .. } => self.launcher.start_as_user(&script).await?,
            _ => self.launcher.start_as_root(&script).await?,
        };
        let finish = async {
            let mut output = std::pin::pin!(collect(op, stdout));
            // A script that ends early stops reading, and the writer would wait for ever.
            let output = tokio::select! {
                fed = feed(op, stdin) => { fed?; output.await }
                output = &mut output => output,
            };
            Ok::<(Vec<u8>, Exit), HostError>((output?, exit.await?))
        };
        let timed_out = |_| HostError::TimedOut {
            step: op.name(),
            after: op.deadline(),
        };
        let (output, exit) = timeout(op.deadline(), finish).await.map_err(timed_out)??;
        tracing::debug!(
            "{}: {}: exit status {} after {:.0?}",
            self.name,
            op.name(),
            exit.status,
            began.elapsed()
        );
        match exit.status {
            0 => Ok(output),
            status => Err(HostError::Failed {
                step: op.name(),
                status,
                stderr: complaint(&exit),
            }),
        }
    }

    async fn request(&self, endpoint: &Endpoint, request: &Request) -> Result<Response, HostError> {
        let response = self.clients.send(endpoint, request).await;
        let outcome = response
            .as_ref()
            .map_or_else(ToString::to_string, |response| response.status.to_string());
        tracing::debug!(
            "{}: {} {}: {outcome}",
            self.name,
            request.method,
            request.path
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

impl Session {
    async fn line(&mut self) -> Result<String, HostError> {
        let mut line = String::new();
        match timeout(Duration::from_secs(15), self.stdout.read_line(&mut line)).await {
            Ok(Ok(1..)) => Ok(line.trim().to_owned()),
            _ => Err(HostError::dropped("the lock's session does not answer")),
        }
    }
}

#[async_trait]
impl Lease for Session {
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
