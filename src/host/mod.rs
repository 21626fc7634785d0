//! Reaching a host and acting on it.
//!
//! Everything above this module sees a [`Machine`], which carries out typed [`Op`]s. The real one
//! turns each into a POSIX script and runs it as root over a transport.

mod error;
mod https;
mod openssh;
mod ops;
mod privilege;
mod scripts;
mod shell;
mod ssh;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use error::HostError;
pub use https::{Endpoint, Request, Response};
pub use ops::*;

use crate::config::{Connection, Host};

#[async_trait]
pub trait Machine: Send + Sync {
    /// Carries out one operation, and returns what it printed.
    async fn run(&self, op: &Op) -> Result<Vec<u8>, HostError>;

    /// Makes an HTTPS request from the host's own point of view.
    async fn request(&self, endpoint: &Endpoint, request: &Request) -> Result<Response, HostError>;

    /// Tries once for the host's lock.
    async fn lock(&self, holder: &Holder) -> Result<Attempt, HostError>;
}

/// The run that asks for a lock.
#[derive(Clone, Debug)]
pub struct Holder {
    pub run: String,
    pub description: String,
}

pub enum Attempt {
    /// `previous` is the last run to have held it since the host booted.
    Taken {
        lease: Box<dyn Lease>,
        previous: Option<String>,
    },
    Held(Holder),
}

/// A lock, which the host frees when this is dropped or no longer renewed.
#[async_trait]
pub trait Lease: Send {
    async fn renew(&mut self) -> Result<(), HostError>;

    /// Frees the lock, and waits until the host has done so.
    async fn release(self: Box<Self>);
}

/// How long a dropped link is tried again before an operation is given up.
const LINK_PATIENCE: Duration = Duration::from_secs(30);

/// Runs an operation, again if the link drops. Those that are not safe to repeat are tried once;
/// the steps of a turn are, since each first looks at whether it has already happened.
pub async fn persist(machine: &dyn Machine, op: &Op) -> Result<Vec<u8>, HostError> {
    let mut deadline = None;
    loop {
        match machine.run(op).await {
            Err(error) if error.is_transient() && op.is_repeatable() => {
                let now = tokio::time::Instant::now();
                if now >= *deadline.get_or_insert(now + LINK_PATIENCE) {
                    return Err(error);
                }
                tracing::debug!("{} will be tried again: {error}", op.name());
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
            result => return result,
        }
    }
}

/// A machine for each host. None connects until it is first used.
pub fn machines(hosts: &[Host]) -> Vec<Arc<dyn Machine>> {
    let dialer = Arc::new(ssh::Dialer::default());
    let password = Arc::new(privilege::Password::default());
    let machine = |host: &Host| -> Arc<dyn Machine> {
        let transport: Arc<dyn transport::Transport> = match &host.connection {
            Connection::Ssh(login) => Arc::new(ssh::Ssh::new(login.clone(), dialer.clone())),
            Connection::OpenSsh {
                login,
                config_path,
                multiplex,
            } => Arc::new(openssh::OpenSsh::new(
                login.clone(),
                config_path.clone(),
                *multiplex,
            )),
            Connection::Local => Arc::new(transport::Local),
        };
        Arc::new(shell::Shell::new(host, transport, password.clone()))
    };
    hosts.iter().map(machine).collect()
}
