//! Making a connection: directly, through bastions or through a `ProxyCommand`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use russh::client::{Config, Handle};
use russh::keys::PublicKeyOrCertificate;
use russh::{Preferred, cipher};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, timeout};

use super::auth::Keyring;
use super::known_hosts::{self, Trust};
use super::settings::Settings;
use crate::config::Login;
use crate::host::HostError;
use crate::host::transport::{self, Stream};

const MAX_HOPS: usize = 8;

pub struct Verifier(Arc<Trust>);

pub enum DialError {
    Ssh(russh::Error),
    Refused(String),
}

impl std::fmt::Debug for DialError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ssh(error) => write!(f, "{error}"),
            Self::Refused(why) => f.write_str(why),
        }
    }
}

impl From<russh::Error> for DialError {
    fn from(error: russh::Error) -> Self {
        Self::Ssh(error)
    }
}

impl russh::client::Handler for Verifier {
    type Error = DialError;

    async fn check_server_key(
        &mut self,
        offered: &PublicKeyOrCertificate,
    ) -> Result<bool, DialError> {
        self.0
            .verify(offered)
            .map(|()| true)
            .map_err(DialError::Refused)
    }
}

pub type Connection = Arc<Handle<Verifier>>;

#[derive(Default)]
struct LinkState {
    connection: Option<Connection>,
    /// The last failure, given to all who waited for that attempt, and for good if it is permanent.
    failure: Option<(Instant, HostError)>,
}

/// The connection to one hop.
pub struct Link {
    login: Login,
    from_file: bool,
    state: Mutex<LinkState>,
}

impl Link {
    pub fn new(login: Login, from_file: bool) -> Self {
        Self {
            login,
            from_file,
            state: Mutex::default(),
        }
    }

    pub fn connection<'a>(
        &'a self,
        dialer: &'a Dialer,
        depth: usize,
    ) -> BoxFuture<'a, Result<Connection, HostError>> {
        Box::pin(async move {
            let asked = Instant::now();
            let mut state = self.state.lock().await;
            if let Some(connection) = state
                .connection
                .as_ref()
                .filter(|connection| !connection.is_closed())
            {
                return Ok(connection.clone());
            }
            if let Some((_, error)) = state
                .failure
                .as_ref()
                .filter(|(at, error)| *at > asked || !error.is_transient())
            {
                return Err(error.clone());
            }
            let result = dialer.dial(self, depth).await;
            state.connection = result.as_ref().ok().cloned();
            state.failure = result
                .as_ref()
                .err()
                .map(|error| (Instant::now(), error.clone()));
            result
        })
    }
}

/// What all connections share. Each bastion is logged in to once, however many hosts are behind it.
pub struct Dialer {
    bastions: std::sync::Mutex<BTreeMap<(usize, Login), Arc<Link>>>,
    keyring: Keyring,
    known_hosts: Arc<known_hosts::Files>,
    /// A `ProxyCommand` is most often a login to one bastion, which drops the eleventh at once.
    proxy_commands: Semaphore,
}

impl Default for Dialer {
    fn default() -> Self {
        let (bastions, keyring, known_hosts) = Default::default();
        Self {
            bastions,
            keyring,
            known_hosts,
            proxy_commands: Semaphore::new(8),
        }
    }
}

fn config(login: &Login, settings: &Settings, trust: &Trust) -> Config {
    let number = |key: &str| {
        settings
            .get(key)
            .and_then(|value| value.parse::<u64>().ok())
            .filter(|&n| n > 0)
    };
    let mut ciphers = vec![cipher::AES_128_GCM, cipher::AES_256_GCM];
    ciphers.extend(
        Preferred::DEFAULT
            .cipher
            .iter()
            .filter(|name| **name != cipher::AES_256_GCM),
    );
    let key = trust.algorithms(&Preferred::DEFAULT.key);
    let host_key_certificates = if trust.knows_an_authority() {
        key.clone()
    } else {
        Vec::new()
    };
    let mut kex = Preferred::DEFAULT.kex.to_vec();
    if let Some(allowed) = login
        .options
        .get("kexalgorithms")
        .and(settings.get("kexalgorithms"))
    {
        // The names that only announce an extension have to stay.
        let is_marker = |name: &str| name.starts_with("ext-info") || name.starts_with("kex-strict");
        kex.retain(|name| {
            is_marker(name.as_ref()) || allowed.split(',').any(|one| one == name.as_ref())
        });
    }
    Config {
        preferred: Preferred {
            kex: Cow::Owned(kex),
            cipher: Cow::Owned(ciphers),
            key: Cow::Owned(key),
            host_key_certificates: Cow::Owned(host_key_certificates),
            ..Preferred::DEFAULT
        },
        keepalive_interval: Some(Duration::from_secs(
            number("serveraliveinterval").unwrap_or(5),
        )),
        keepalive_max: number("serveralivecountmax").unwrap_or(3) as usize,
        ..Config::default()
    }
}

impl Dialer {
    async fn through(
        &self,
        bastion: Login,
        from_file: bool,
        depth: usize,
    ) -> Result<Connection, HostError> {
        let name = bastion.address.clone();
        // Without the depth, a hop that is reached through itself would wait for its own lock.
        let key = (depth, bastion.clone());
        let link = self
            .bastions
            .lock()
            .expect("no holder panics")
            .entry(key)
            .or_insert_with(|| Arc::new(Link::new(bastion, from_file)))
            .clone();
        link.connection(self, depth + 1)
            .await
            .map_err(|error| match error {
                HostError::Unreachable(cause) | HostError::Dropped(cause) => {
                    HostError::Unreachable(format!("bastion {name}: {cause}"))
                }
                HostError::Login { user, cause } => HostError::Login {
                    user: format!("{user} on the bastion {name}"),
                    cause,
                },
                other => other,
            })
    }

    async fn open(
        settings: &Settings,
        bastion: Option<&Connection>,
    ) -> Result<Box<dyn Stream>, HostError> {
        let unreachable = |cause: &dyn std::fmt::Display| HostError::Unreachable(cause.to_string());
        let (host, port) = (settings.hostname(), settings.port());
        if let Some(bastion) = bastion {
            let channel = bastion
                .channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0)
                .await;
            return Ok(Box::new(
                channel
                    .map_err(|e| unreachable(&format!("the bastion says: {e}")))?
                    .into_stream(),
            ));
        }
        if let Some(command) = settings.get("proxycommand") {
            let command = format!("exec {}", settings.expand(command));
            let process =
                transport::spawn(tokio::process::Command::new("sh").args(["-c", &command]))
                    .map_err(|e| unreachable(&e))?;
            return Ok(Box::new(tokio::io::join(process.stdout, process.stdin)));
        }
        let stream = tokio::net::TcpStream::connect((host, port))
            .await
            .map_err(|e| unreachable(&e))?;
        stream.set_nodelay(true).map_err(|e| unreachable(&e))?;
        Ok(Box::new(stream))
    }

    async fn dial(&self, link: &Link, depth: usize) -> Result<Connection, HostError> {
        if depth > MAX_HOPS {
            return Err(HostError::Settings(format!(
                "more than {MAX_HOPS} hops; does a ProxyJump lead to itself?"
            )));
        }
        let login = &link.login;
        let settings = Settings::resolve(login, link.from_file).await?;
        let bastion = match (&login.bastion, settings.jump()) {
            (Some(bastion), _) => Some(
                self.through((**bastion).clone(), link.from_file, depth)
                    .await?,
            ),
            (None, Some(jump)) => Some(self.through(jump, false, depth).await?),
            (None, None) => None,
        };
        let trust = Arc::new(Trust::new(login, &settings, self.known_hosts.clone()));
        let limit = Duration::from_secs(
            settings
                .get("connecttimeout")
                .and_then(|s| s.parse().ok())
                .filter(|&s| s > 0)
                .unwrap_or(15),
        );
        let handshake = || async {
            let stream = Self::open(&settings, bastion.as_ref()).await?;
            let config = Arc::new(config(login, &settings, &trust));
            russh::client::connect_stream(config, stream, Verifier(trust.clone()))
                .await
                .map_err(|error| match error {
                    DialError::Refused(why) => HostError::HostKey(why),
                    DialError::Ssh(error @ russh::Error::NoCommonAlgo { .. }) => {
                        HostError::Settings(error.to_string())
                    }
                    DialError::Ssh(error) => {
                        HostError::Dropped(format!("during the SSH handshake: {error}"))
                    }
                })
        };
        let _turn = if settings.get("proxycommand").is_some() {
            self.proxy_commands.acquire().await.ok()
        } else {
            None
        };
        // A busy sshd hangs up on some of those who connect, and means them to come back.
        let mut pauses = [100, 400, 1000].map(Duration::from_millis).into_iter();
        let mut handle = loop {
            let no_answer =
                |_| HostError::Unreachable(format!("no answer in {}s", limit.as_secs()));
            match (
                timeout(limit, handshake()).await.map_err(no_answer)?,
                pauses.next(),
            ) {
                (Err(HostError::Dropped(_)), Some(pause)) => tokio::time::sleep(pause).await,
                (result, _) => break result?,
            }
        };
        self.keyring.log_in(&mut handle, login, &settings).await?;
        Ok(Arc::new(handle))
    }
}
