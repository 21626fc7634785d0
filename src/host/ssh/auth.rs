//! Logging in. The keys named for a hop come first, from the agent where it has them; then the
//! agent's others; then the default files. A server allows only a few attempts, so the order matters.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use russh::client::{AuthResult, Handle};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{Certificate, PrivateKey, PrivateKeyWithHashAlg, PublicKey};
use tokio::net::UnixStream;
use tokio::sync::Mutex;

use super::dial::Verifier;
use super::settings::Settings;
use crate::config::{Login, expand_home};
use crate::host::HostError;

/// Long enough to touch a hardware key.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(60);

enum Offer {
    Agent(PublicKey, Option<Box<Certificate>>),
    File(PathBuf, Option<Box<Certificate>>),
}

/// Private keys by path, each read and unlocked once.
#[derive(Default)]
pub struct Keyring(Mutex<BTreeMap<PathBuf, Result<Arc<PrivateKey>, String>>>);

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The private and the public half that a path stands for, whichever of them it names.
fn halves(path: &Path) -> (PathBuf, Option<PublicKey>) {
    let private = if path.extension().is_some_and(|e| e == "pub") {
        path.with_extension("")
    } else {
        path.to_owned()
    };
    // The OpenSSH format shows the public half even when it is encrypted.
    let inside = std::fs::read_to_string(&private)
        .ok()
        .and_then(|text| PrivateKey::from_openssh(text).ok());
    let beside = || russh::keys::load_public_key(with_suffix(&private, ".pub")).ok();
    let public = inside.map(|key| key.public_key().clone()).or_else(beside);
    (private, public)
}

fn offers(login: &Login, settings: &Settings, agent: &[AgentIdentity]) -> Vec<Offer> {
    let from_agent = |identity: &AgentIdentity| match identity {
        AgentIdentity::PublicKey { key, .. } => (key.clone(), None),
        AgentIdentity::Certificate { certificate, .. } => (
            certificate.public_key().clone().into(),
            Some(Box::new(certificate.clone())),
        ),
    };
    let mut others: Vec<(PublicKey, Option<Box<Certificate>>)> =
        agent.iter().map(from_agent).collect();
    let mut paths: Vec<PathBuf> = login
        .key_path
        .iter()
        .cloned()
        .chain(settings.files("identityfile"))
        .collect();
    paths.dedup();
    let defaults = |path: &PathBuf| {
        paths.contains(&expand_home("~/.ssh/id_ecdsa")) && Some(path) != login.key_path.as_ref()
    };

    let (mut first, mut last) = (Vec::new(), Vec::new());
    for path in &paths {
        let (private, public) = halves(path);
        let is_ours = |key: &russh::keys::ssh_key::public::KeyData| {
            public
                .as_ref()
                .is_some_and(|public| public.key_data() == key)
        };
        let files = settings
            .files("certificatefile")
            .into_iter()
            .chain([with_suffix(&private, "-cert.pub")]);
        let certificates =
            files.filter_map(|file| russh::keys::load_openssh_certificate(file).ok());
        let certificates = certificates
            .filter(|certificate| is_ours(certificate.public_key()))
            .map(|c| Some(Box::new(c)));
        let mut held: Vec<(PublicKey, Option<Box<Certificate>>)> = others
            .extract_if(.., |(key, _)| is_ours(key.key_data()))
            .collect();
        held.sort_by_key(|(_, certificate)| certificate.is_none());
        if let Some((key, _)) = held.first() {
            first.extend(certificates.map(|certificate| Offer::Agent(key.clone(), certificate)));
            first.extend(
                held.into_iter()
                    .map(|(key, certificate)| Offer::Agent(key, certificate)),
            );
        } else if private.exists() || Some(path) == login.key_path.as_ref() {
            let list = if defaults(path) {
                &mut last
            } else {
                &mut first
            };
            list.extend(
                certificates
                    .chain([None])
                    .map(|certificate| Offer::File(private.clone(), certificate)),
            );
        }
    }
    if !settings.is_on("identitiesonly") {
        first.extend(
            others
                .into_iter()
                .map(|(key, certificate)| Offer::Agent(key, certificate)),
        );
    }
    first.into_iter().chain(last).collect()
}

async fn agent(settings: &Settings) -> Option<(AgentClient<UnixStream>, Vec<AgentIdentity>)> {
    let socket: PathBuf = match settings
        .files("identityagent")
        .first()
        .and_then(|path| path.to_str())
    {
        Some("none") => return None,
        None | Some("SSH_AUTH_SOCK") => std::env::var_os("SSH_AUTH_SOCK")?.into(),
        Some(path) => path
            .strip_prefix('$')
            .map_or(Some(path.into()), std::env::var_os)?
            .into(),
    };
    let mut client = AgentClient::connect_uds(socket).await.ok()?;
    let identities = tokio::time::timeout(ATTEMPT_TIMEOUT, client.request_identities())
        .await
        .ok()?
        .ok()?;
    Some((client, identities))
}

async fn unlock(path: &Path) -> Result<Arc<PrivateKey>, String> {
    let name = path.display();
    let text = std::fs::read_to_string(path)
        .map_err(|e| format!("{name} is not in the agent and cannot be read: {e}"))?;
    match russh::keys::decode_secret_key(&text, None) {
        Ok(key) => return Ok(Arc::new(key)),
        Err(russh::keys::Error::KeyIsEncrypted) => {}
        Err(_) if text.contains("ENCRYPTED") => {}
        Err(error) => {
            return Err(format!(
                "{name} is not a private key that can be used: {error}"
            ));
        }
    }
    let passphrase = crate::prompt::secret(format!("Passphrase for {name}: ")).await;
    let passphrase = passphrase.ok_or(format!(
        "{name} is encrypted and there is no terminal to ask on; add it to ssh-agent"
    ))?;
    let advice = if text.contains("Proc-Type") {
        ", or it has an old format that `ssh-keygen -p` renews"
    } else {
        ""
    };
    let key = russh::keys::decode_secret_key(&text, Some(&passphrase));
    key.map(Arc::new)
        .map_err(|_| format!("the passphrase for {name} is wrong{advice}"))
}

impl Keyring {
    async fn key(&self, path: &Path) -> Result<Arc<PrivateKey>, String> {
        let mut keys = self.0.lock().await;
        if !keys.contains_key(path) {
            keys.insert(path.to_owned(), unlock(path).await);
        }
        keys[path].clone()
    }

    pub async fn log_in(
        &self,
        handle: &mut Handle<Verifier>,
        login: &Login,
        settings: &Settings,
    ) -> Result<(), HostError> {
        let user = settings.user();
        let (mut client, identities) = agent(settings).await.unzip();
        let (mut notes, mut tried) = (Vec::new(), 0);
        for offer in offers(login, settings, &identities.unwrap_or_default()) {
            let (public, private, certificate) = match offer {
                Offer::Agent(public, certificate) => (public, None, certificate),
                Offer::File(path, certificate) => match self.key(&path).await {
                    Ok(key) => (key.public_key().clone(), Some(key), certificate),
                    Err(note) => {
                        notes.push(note);
                        continue;
                    }
                },
            };
            let attempt = async {
                // Without a hash, RSA means SHA-1, which servers refuse.
                let hash = if public.algorithm().is_rsa() {
                    handle
                        .best_supported_rsa_hash()
                        .await
                        .ok()?
                        .unwrap_or(Some(russh::keys::HashAlg::Sha512))
                } else {
                    None
                };
                match (
                    private.map(|key| PrivateKeyWithHashAlg::new(key, hash)),
                    certificate,
                    &mut client,
                ) {
                    (Some(key), None, _) => {
                        handle.authenticate_publickey_direct(user, key).await.ok()
                    }
                    (Some(key), Some(certificate), _) => handle
                        .authenticate_openssh_cert(user, key, *certificate)
                        .await
                        .ok(),
                    (None, None, agent) => handle
                        .authenticate_publickey_with(user, public, hash, agent.as_mut()?)
                        .await
                        .ok(),
                    (None, Some(certificate), agent) => handle
                        .authenticate_certificate_with(user, *certificate, hash, agent.as_mut()?)
                        .await
                        .ok(),
                }
            };
            match tokio::time::timeout(ATTEMPT_TIMEOUT, attempt)
                .await
                .map_err(HostError::dropped)?
            {
                Some(AuthResult::Success) => return Ok(()),
                _ if handle.is_closed() && tried == 0 => {
                    return Err(HostError::dropped("the server hung up during login"));
                }
                _ if handle.is_closed() => break,
                _ => tried += 1,
            }
        }
        // Some servers, such as Tailscale's, know who is calling without any key.
        if let Ok(Ok(AuthResult::Success)) =
            tokio::time::timeout(ATTEMPT_TIMEOUT, handle.authenticate_none(user)).await
        {
            return Ok(());
        }
        notes.dedup();
        notes.push(match tried {
            0 => "no key could be offered; set `keyPath` or add a key to ssh-agent".to_owned(),
            n => format!("the server refused {}", crate::text::count(n, "key")),
        });
        Err(HostError::Login {
            user: user.to_owned(),
            cause: notes.join("; "),
        })
    }
}
