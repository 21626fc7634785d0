//! Logging in. The keys named for a hop come first, from the agent where it has them; then the
//! agent's others; then the default files. A server allows only a few attempts, so the order matters.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use russh::client::{AuthResult, Handle};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Certificate, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey};
use tokio::net::UnixStream;
use tokio::sync::Mutex;
use tokio::time::timeout;

use super::settings::SshSettings;
use super::verifier::Verifier;
use crate::config::{Login, expand_home};
use crate::host::HostError;

/// Long enough to touch a hardware key.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(60);

type Agent = AgentClient<UnixStream>;

/// A key that the agent holds, with its certificate if it holds it as one.
struct AgentKey {
    public: PublicKey,
    certificate: Option<Box<Certificate>>,
}

impl AgentKey {
    fn of(identity: &AgentIdentity) -> Self {
        match identity {
            AgentIdentity::PublicKey { key, .. } => Self {
                public: key.clone(),
                certificate: None,
            },
            AgentIdentity::Certificate { certificate, .. } => Self {
                public: certificate.public_key().clone().into(),
                certificate: Some(Box::new(certificate.clone())),
            },
        }
    }
}

/// A key to try. A file is not unlocked until every offer before it has been refused.
enum Offer {
    Agent(AgentKey),
    File(PathBuf, Option<Box<Certificate>>),
}

/// An offer that is ready to be made.
struct Credential {
    public: PublicKey,
    /// Absent where the agent signs.
    private: Option<Arc<PrivateKey>>,
    certificate: Option<Box<Certificate>>,
}

/// Private keys by path, each read and unlocked once.
#[derive(Default)]
pub struct Keyring(Mutex<BTreeMap<PathBuf, Result<Arc<PrivateKey>, String>>>);

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The private key's file, whichever half `path` names.
fn private_path(path: &Path) -> PathBuf {
    if path.extension().is_some_and(|e| e == "pub") {
        path.with_extension("")
    } else {
        path.to_owned()
    }
}

fn public_half(private: &Path) -> Option<PublicKey> {
    // The OpenSSH format shows the public half even when it is encrypted.
    if let Ok(text) = std::fs::read_to_string(private)
        && let Ok(key) = PrivateKey::from_openssh(text)
    {
        return Some(key.public_key().clone());
    }
    russh::keys::load_public_key(with_suffix(private, ".pub")).ok()
}

/// The certificates for `key`: those that ssh_config names, then the one beside the key's file.
fn certificates_for(key: &KeyData, private: &Path, settings: &SshSettings) -> Vec<Certificate> {
    let mut files = settings.files("certificatefile");
    files.push(with_suffix(private, "-cert.pub"));
    let mut certificates = Vec::new();
    for file in files {
        if let Ok(certificate) = russh::keys::load_openssh_certificate(file)
            && certificate.public_key() == key
        {
            certificates.push(certificate);
        }
    }
    certificates
}

/// Takes the agent's entries for `key` out of `agent_keys`, certificates first.
fn take_matching(agent_keys: &mut Vec<AgentKey>, key: &KeyData) -> Vec<AgentKey> {
    let mut matching: Vec<AgentKey> = agent_keys
        .extract_if(.., |held| held.public.key_data() == key)
        .collect();
    matching.sort_by_key(|held| held.certificate.is_none());
    matching
}

fn agent_offers(held: Vec<AgentKey>, certificates: Vec<Certificate>) -> Vec<Offer> {
    let mut offers = Vec::new();
    if let Some(first) = held.first() {
        for certificate in certificates {
            offers.push(Offer::Agent(AgentKey {
                public: first.public.clone(),
                certificate: Some(Box::new(certificate)),
            }));
        }
    }
    offers.extend(held.into_iter().map(Offer::Agent));
    offers
}

fn file_offers(private: PathBuf, certificates: Vec<Certificate>) -> Vec<Offer> {
    let mut offers = Vec::new();
    for certificate in certificates {
        offers.push(Offer::File(private.clone(), Some(Box::new(certificate))));
    }
    offers.push(Offer::File(private, None));
    offers
}

fn offers(login: &Login, settings: &SshSettings, agent: &[AgentIdentity]) -> Vec<Offer> {
    let mut agent_keys: Vec<AgentKey> = agent.iter().map(AgentKey::of).collect();
    let mut paths = settings.files("identityfile");
    if let Some(key_path) = &login.key_path {
        paths.insert(0, key_path.clone());
    }
    paths.dedup();
    // ssh lists its default files only where nothing names a key.
    let lists_defaults = ["rsa", "ecdsa", "ed25519"]
        .iter()
        .all(|kind| paths.contains(&expand_home(&format!("~/.ssh/id_{kind}"))));

    let mut offers = Vec::new();
    let mut default_files = Vec::new();
    for path in &paths {
        let private = private_path(path);
        let mut certificates = Vec::new();
        let mut held = Vec::new();
        if let Some(public) = public_half(&private) {
            certificates = certificates_for(public.key_data(), &private, settings);
            held = take_matching(&mut agent_keys, public.key_data());
        }
        let is_key_path = Some(path) == login.key_path.as_ref();
        if !held.is_empty() {
            offers.extend(agent_offers(held, certificates));
        } else if is_key_path || (private.exists() && !lists_defaults) {
            offers.extend(file_offers(private, certificates));
        } else if private.exists() {
            default_files.extend(file_offers(private, certificates));
        }
    }
    if !settings.is_on("identitiesonly") {
        offers.extend(agent_keys.into_iter().map(Offer::Agent));
    }
    offers.extend(default_files);
    offers
}

fn agent_socket(settings: &SshSettings) -> Option<PathBuf> {
    let configured = settings.files("identityagent");
    match configured.first().and_then(|path| path.to_str()) {
        Some("none") => None,
        None | Some("SSH_AUTH_SOCK") => std::env::var_os("SSH_AUTH_SOCK").map(PathBuf::from),
        Some(path) => match path.strip_prefix('$') {
            Some(variable) => std::env::var_os(variable).map(PathBuf::from),
            None => Some(path.into()),
        },
    }
}

async fn connect_agent(settings: &SshSettings) -> Option<(Agent, Vec<AgentIdentity>)> {
    let mut agent = AgentClient::connect_uds(agent_socket(settings)?)
        .await
        .ok()?;
    let Ok(Ok(identities)) = timeout(ATTEMPT_TIMEOUT, agent.request_identities()).await else {
        return None;
    };
    Some((agent, identities))
}

/// `None` if the server gave no verdict.
async fn authenticate(
    handle: &mut Handle<Verifier>,
    user: &str,
    credential: Credential,
    agent: Option<&mut Agent>,
) -> Option<AuthResult> {
    let Credential {
        public,
        private,
        certificate,
    } = credential;
    // Without a hash, RSA means SHA-1, which servers refuse.
    let hash = if public.algorithm().is_rsa() {
        let announced = handle.best_supported_rsa_hash().await.ok()?;
        announced.unwrap_or(Some(HashAlg::Sha512))
    } else {
        None
    };
    if let Some(private) = private {
        let key = PrivateKeyWithHashAlg::new(private, hash);
        let verdict = match certificate {
            Some(certificate) => {
                handle
                    .authenticate_openssh_cert(user, key, *certificate)
                    .await
            }
            None => handle.authenticate_publickey_direct(user, key).await,
        };
        return verdict.ok();
    }
    let agent = agent?;
    let verdict = match certificate {
        Some(certificate) => {
            handle
                .authenticate_certificate_with(user, *certificate, hash, agent)
                .await
        }
        None => {
            handle
                .authenticate_publickey_with(user, public, hash, agent)
                .await
        }
    };
    verdict.ok()
}

async fn unlock(path: &Path) -> Result<Arc<PrivateKey>, String> {
    let name = path.display();
    if public_half(path).is_some_and(|key| key.algorithm().as_str().starts_with("sk-")) {
        return Err(format!(
            "{name} is a FIDO key, which is used only through ssh-agent"
        ));
    }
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

    async fn prepare(&self, offer: Offer) -> Result<Credential, String> {
        match offer {
            Offer::Agent(key) => Ok(Credential {
                public: key.public,
                private: None,
                certificate: key.certificate,
            }),
            Offer::File(path, certificate) => {
                let private = self.key(&path).await?;
                Ok(Credential {
                    public: private.public_key().clone(),
                    private: Some(private),
                    certificate,
                })
            }
        }
    }

    pub async fn log_in(
        &self,
        handle: &mut Handle<Verifier>,
        login: &Login,
        settings: &SshSettings,
    ) -> Result<(), HostError> {
        let user = settings.user();
        let (mut agent, identities) = connect_agent(settings).await.unzip();
        let mut notes = Vec::new();
        let mut tried = 0;
        for offer in offers(login, settings, &identities.unwrap_or_default()) {
            let credential = match self.prepare(offer).await {
                Ok(credential) => credential,
                Err(note) => {
                    notes.push(note);
                    continue;
                }
            };
            let attempt = authenticate(handle, user, credential, agent.as_mut());
            let verdict = timeout(ATTEMPT_TIMEOUT, attempt)
                .await
                .map_err(HostError::dropped)?;
            if let Some(AuthResult::Success) = verdict {
                return Ok(());
            }
            if handle.is_closed() {
                if tried == 0 {
                    return Err(HostError::dropped("the server hung up during login"));
                }
                break;
            }
            tried += 1;
        }
        // Some servers, such as Tailscale's, know who is calling without any key.
        if let Ok(Ok(AuthResult::Success)) =
            timeout(ATTEMPT_TIMEOUT, handle.authenticate_none(user)).await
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
