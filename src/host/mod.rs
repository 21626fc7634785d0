//! Reaching a host and acting on it.
//!
//! Everything below this module in the crate's map sees a [`Machine`], which carries out typed
//! [`Op`]s. The real one turns each into a POSIX script and runs it as root over a transport.

pub mod answer;
mod error;
mod https;
mod launcher;
mod lost;
mod openssh;
mod ops;
mod privilege;
mod scripts;
mod sections;
mod shell;
mod ssh;
mod transport;
mod upload;

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

pub use error::HostError;
pub use https::{HttpRequest, Response, crypto};
pub use ops::{DetachedPod, LogQuery, Op, Payload, TransactionEnd, Transfer};
pub use ssh::known_hosts::check_named_file as check_known_hosts;

use crate::config::{Connection, Host, HostId};
use crate::facts::Endpoint;
use crate::retry;

/// One host, as muster acts on it.
#[async_trait]
pub trait Machine: Send + Sync {
    /// Carries out one operation, and returns what it printed.
    async fn run(&self, op: &Op) -> Result<Vec<u8>, HostError>;

    /// Ends the processes of the cancellable operations that were begun and never seen to end.
    async fn cancel(&self) -> Result<(), HostError>;

    /// Makes an HTTPS request from the host's own point of view.
    async fn request(
        &self,
        endpoint: &Endpoint,
        request: &HttpRequest,
    ) -> Result<Response, HostError>;

    /// Tries once for the host's lock.
    async fn lock(&self, holder: &Holder) -> Result<Attempt, HostError>;
}

/// The machine behind each entry of the file.
pub type Machines = BTreeMap<HostId, Arc<dyn Machine>>;

/// The run that asks for a lock.
#[derive(Clone, Debug)]
pub struct Holder {
    pub run: String,
    pub description: String,
}

/// The answer to a request for a host's lock.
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

/// Runs an operation, again if the link drops. Those that are not safe to repeat are tried once;
/// the steps of a transaction are safe, since each first looks at whether it has already happened.
pub async fn run_with_retries(machine: &dyn Machine, op: &Op) -> Result<Vec<u8>, HostError> {
    let attempts = retry::LINK.run(
        async || {
            machine
                .run(op)
                .await
                .inspect_err(|error| tracing::debug!("{}: {error}", op.name()))
        },
        |error| (error.is_transient() && op.is_repeatable()).into(),
    );
    attempts.await
}

fn transport(host: &Host, dialer: &Arc<ssh::Dialer>) -> Arc<dyn transport::Transport> {
    match &host.connection {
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
    }
}

/// A machine for each host. None connects until it is first used.
pub fn machines(hosts: &[Host]) -> Machines {
    let dialer = Arc::new(ssh::Dialer::default());
    let password = Arc::new(privilege::Password::default());
    let mut machines = Machines::new();
    for host in hosts {
        let shell = shell::Shell::new(host, transport(host, &dialer), password.clone());
        let mut machine: Arc<dyn Machine> = Arc::new(shell);
        if host.is_lost {
            machine = Arc::new(lost::Lost::new(machine));
        }
        machines.insert(host.id, machine);
    }
    machines
}
