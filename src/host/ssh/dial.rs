//! Making a connection: directly, through bastions or through a `ProxyCommand`.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use russh::client::Handle;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, timeout};

use super::auth::Keyring;
use super::known_hosts::{self, Trust};
use super::proposal::{config, number_or};
use super::settings::{NamedIn, SshSettings};
use super::verifier::{DialError, Verifier};
use crate::config::Login;
use crate::host::HostError;
use crate::host::transport::{self, Exit, Stream};

const MAX_HOPS: usize = 8;
/// A `ProxyCommand` that has failed ends at once, or when its input does.
const PROXY_EXIT_TIME: Duration = Duration::from_secs(2);
/// Refused logins in quick succession would have sshd shut this machine out.
const REFUSAL_PAUSE: Duration = Duration::from_secs(5);

/// A logged-in connection, shared by all who use the hop.
pub type SshConnection = Arc<Handle<Verifier>>;

#[derive(Default)]
struct LinkState {
    connection: Option<SshConnection>,
    has_logged_in: bool,
    /// The last failure, given to all who ask before that time, and for good if it is permanent.
    failure: Option<(Instant, HostError)>,
}

impl LinkState {
    fn standing_failure(&self, asked: Instant) -> Option<HostError> {
        let (until, error) = self.failure.as_ref()?;
        (*until > asked || !error.is_transient()).then(|| error.clone())
    }

    fn note_failure(&mut self, mut error: HostError) -> HostError {
        let mut until = Instant::now();
        if self.has_logged_in && matches!(error, HostError::Login { .. }) {
            until += REFUSAL_PAUSE;
            error = error.after_a_login();
        }
        self.connection = None;
        self.failure = Some((until, error.clone()));
        error
    }
}

/// The connection to one hop.
pub struct Link {
    login: Login,
    named_in: NamedIn,
    state: Mutex<LinkState>,
}

impl Link {
    pub fn new(login: Login, named_in: NamedIn) -> Self {
        Self {
            login,
            named_in,
            state: Mutex::default(),
        }
    }

    pub fn connection<'a>(
        &'a self,
        dialer: &'a Dialer,
        depth: usize,
    ) -> BoxFuture<'a, Result<SshConnection, HostError>> {
        Box::pin(async move {
            let asked = Instant::now();
            let mut state = self.state.lock().await;
            if let Some(connection) = &state.connection
                && !connection.is_closed()
            {
                return Ok(connection.clone());
            }
            if let Some(error) = state.standing_failure(asked) {
                return Err(error);
            }
            let dialled = dialer.dial(self, depth).await;
            let connection = dialled.map_err(|error| state.note_failure(error))?;
            *state = LinkState {
                connection: Some(connection.clone()),
                has_logged_in: true,
                failure: None,
            };
            Ok(connection)
        })
    }
}

/// What all connections share. Each bastion is logged in to once, however many hosts are behind it.
pub struct Dialer {
    bastions: std::sync::Mutex<BTreeMap<(usize, Login), Arc<Link>>>,
    keyring: Keyring,
    known_hosts: Arc<known_hosts::KnownHostsFiles>,
    /// A `ProxyCommand` is most often a login to one bastion, which drops the eleventh at once.
    proxy_commands: Semaphore,
}

impl Default for Dialer {
    fn default() -> Self {
        Self {
            bastions: std::sync::Mutex::default(),
            keyring: Keyring::default(),
            known_hosts: Arc::default(),
            proxy_commands: Semaphore::new(8),
        }
    }
}

fn unreachable(cause: impl std::fmt::Display) -> HostError {
    HostError::Unreachable(cause.to_string())
}

/// A bastion's failure, as it concerns a host behind it.
fn on_bastion(name: &str, error: HostError) -> HostError {
    match error {
        HostError::Unreachable(cause) | HostError::Dropped(cause) => {
            HostError::Unreachable(format!("bastion {name}: {cause}"))
        }
        HostError::Login { user, cause } => HostError::Login {
            user: format!("{user} on the bastion {name}"),
            cause,
        },
        other => other,
    }
}

/// What it takes to reach one hop's sshd and verify its key.
struct SshRoute<'a> {
    login: &'a Login,
    settings: &'a SshSettings,
    bastion: Option<SshConnection>,
    trust: Arc<Trust>,
    banner: Arc<OnceLock<String>>,
    /// The end of the last `ProxyCommand` that was started.
    proxy_exit: Mutex<Option<BoxFuture<'static, Result<Exit, HostError>>>>,
}

impl SshRoute<'_> {
    async fn open_stream(&self) -> Result<Box<dyn Stream>, HostError> {
        let host = self.settings.hostname();
        let port = self.settings.port();
        if let Some(bastion) = &self.bastion {
            let opening = bastion.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0);
            return match opening.await {
                Ok(channel) => Ok(Box::new(channel.into_stream())),
                Err(error) => Err(unreachable(format!("the bastion says: {error}"))),
            };
        }
        if let Some(proxy) = self.settings.get("proxycommand") {
            let command = format!("exec {}", self.settings.expand(proxy));
            let mut shell = tokio::process::Command::new("sh");
            let process = transport::spawn(transport::unattended(
                shell.args(["-c", &command]),
                Some(proxy),
            ))
            .map_err(unreachable)?;
            *self.proxy_exit.lock().await = Some(process.exit);
            return Ok(Box::new(tokio::io::join(process.stdout, process.stdin)));
        }
        let stream = tokio::net::TcpStream::connect((host, port))
            .await
            .map_err(unreachable)?;
        stream.set_nodelay(true).map_err(unreachable)?;
        Ok(Box::new(stream))
    }

    async fn handshake(&self) -> Result<Handle<Verifier>, HostError> {
        let stream = self.open_stream().await?;
        let config = Arc::new(config(self.login, self.settings, &self.trust));
        let verifier = Verifier {
            trust: self.trust.clone(),
            banner: self.banner.clone(),
        };
        match russh::client::connect_stream(config, stream, verifier).await {
            Ok(handle) => Ok(handle),
            Err(DialError::Refused(why)) => Err(HostError::HostKey(why)),
            Err(DialError::Ssh(error @ russh::Error::NoCommonAlgo { .. })) => {
                Err(HostError::Settings(error.to_string()))
            }
            Err(DialError::Ssh(error)) => Err(HostError::Dropped(format!(
                "during the SSH handshake: {error}"
            ))),
        }
    }

    async fn proxy_complaint(&self) -> Option<String> {
        let exit = self.proxy_exit.lock().await.take()?;
        let exit = timeout(PROXY_EXIT_TIME, exit).await.ok()?.ok()?;
        Some(transport::last_words(&exit.stderr)).filter(|said| !said.is_empty())
    }

    /// The error, with what the server or the `ProxyCommand` had to say.
    async fn explain(&self, mut error: HostError) -> HostError {
        let said = match &error {
            HostError::Login { .. } => None,
            _ => self.proxy_complaint().await,
        };
        if let HostError::Login { cause, .. }
        | HostError::Unreachable(cause)
        | HostError::Dropped(cause) = &mut error
        {
            cause.extend(said.map(|said| format!("; the ProxyCommand says: {said}")));
            cause.extend(
                self.banner
                    .get()
                    .map(|banner| format!("; the server says: {banner}")),
            );
        }
        error
    }

    /// A busy sshd hangs up on some of those who connect, and means them to come back.
    async fn handshake_with_retries(&self) -> Result<Handle<Verifier>, HostError> {
        let seconds = number_or(self.settings, "connecttimeout", 15);
        let mut pauses = [100, 400, 1000].map(Duration::from_millis).into_iter();
        loop {
            let Ok(result) = timeout(Duration::from_secs(seconds), self.handshake()).await else {
                return Err(unreachable(format!("no answer in {seconds}s")));
            };
            match (result, pauses.next()) {
                (Err(HostError::Dropped(_)), Some(pause)) => tokio::time::sleep(pause).await,
                (result, _) => return result,
            }
        }
    }
}

impl Dialer {
    fn bastion_link(&self, bastion: Login, named_in: NamedIn, depth: usize) -> Arc<Link> {
        // Without the depth, a hop that is reached through itself would wait for its own lock.
        let key = (depth, bastion.clone());
        let mut bastions = self.bastions.lock().expect("no holder panics");
        let link = bastions
            .entry(key)
            .or_insert_with(|| Arc::new(Link::new(bastion, named_in)));
        link.clone()
    }

    async fn through(
        &self,
        bastion: Login,
        named_in: NamedIn,
        depth: usize,
    ) -> Result<SshConnection, HostError> {
        let link = self.bastion_link(bastion, named_in, depth);
        let connection = link.connection(self, depth + 1).await;
        connection.map_err(|error| on_bastion(&link.login.address, error))
    }

    async fn dial(&self, link: &Link, depth: usize) -> Result<SshConnection, HostError> {
        if depth > MAX_HOPS {
            return Err(HostError::Settings(format!(
                "more than {MAX_HOPS} hops; does a ProxyJump lead to itself?"
            )));
        }
        let login = &link.login;
        let settings = SshSettings::resolve(login, link.named_in).await?;
        let bastion = if let Some(bastion) = login.bastion.as_deref() {
            Some(self.through(bastion.clone(), link.named_in, depth).await?)
        } else if let Some(jump) = settings.jump() {
            Some(self.through(jump, NamedIn::ProxyJump, depth).await?)
        } else {
            None
        };
        let route = SshRoute {
            login,
            settings: &settings,
            bastion,
            trust: Arc::new(Trust::new(login, &settings, self.known_hosts.clone())),
            banner: Arc::default(),
            proxy_exit: Mutex::default(),
        };
        let _permit = if settings.get("proxycommand").is_some() {
            self.proxy_commands.acquire().await.ok()
        } else {
            None
        };
        let logging_in = async {
            let mut handle = route.handshake_with_retries().await?;
            self.keyring.log_in(&mut handle, login, &settings).await?;
            Ok(Arc::new(handle))
        };
        match logging_in.await {
            Err(error) => Err(route.explain(error).await),
            connection => connection,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_for_good_only_where_no_login_has_succeeded() {
        for has_logged_in in [false, true] {
            let mut state = LinkState {
                has_logged_in,
                ..LinkState::default()
            };
            let asked = Instant::now();
            let error = state.note_failure(HostError::Login {
                user: "root".to_owned(),
                cause: "the server refused 1 key".to_owned(),
            });
            assert_eq!(error.is_transient(), has_logged_in);
            assert!(state.standing_failure(asked + REFUSAL_PAUSE / 2).is_some());
            let later = state.standing_failure(Instant::now() + REFUSAL_PAUSE);
            assert_eq!(later.is_none(), has_logged_in);
        }
    }
}
