//! Deciding whether a host's key is the right one, by OpenSSH's rules for known_hosts. russh's own
//! check ignores wildcards and authorities, and accepts a revoked key.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::hmac;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, HashAlg, PublicKey, PublicKeyOrCertificate};

use super::revoked;
use super::settings::SshSettings;
use crate::config::Login;
use crate::digest::{self, Digest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Marker {
    Key,
    Authority,
    Revoked,
}

/// One line of a known_hosts file that applies to the host.
#[derive(Debug)]
struct KnownHost {
    marker: Marker,
    key: KeyData,
    place: String,
    /// Whether it names the host without its port. It then vouches for a key, and rules out none.
    is_portless: bool,
}

fn wildcard(pattern: &str, name: &str) -> bool {
    // Only `*` and `?` are special: brackets surround a name that has a port, and `**` is `*`.
    let mut pattern = glob::Pattern::escape(pattern)
        .replace("[?]", "?")
        .replace("[*]", "*");
    while pattern.contains("**") {
        pattern = pattern.replace("**", "*");
    }
    glob::Pattern::new(&pattern).is_ok_and(|pattern| pattern.matches(name))
}

fn hash(salt: &[u8], name: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt);
    BASE64_STANDARD.encode(hmac::sign(&key, name.as_bytes()))
}

/// A name as `HashKnownHosts` writes it, with a new salt.
fn hashed_name(name: &str) -> String {
    let random = Digest::of(digest::nonce()).to_string();
    let salt = &random.as_bytes()[..20];
    format!("|1|{}|{}", BASE64_STANDARD.encode(salt), hash(salt, name))
}

fn pattern_matches(pattern: &str, name: &str) -> bool {
    pattern == name || (pattern.contains(['*', '?']) && wildcard(pattern, name))
}

fn names_match(patterns: &str, name: &str) -> bool {
    if let Some(rest) = patterns.strip_prefix("|1|")
        && let Some((salt, hashed)) = rest.split_once('|')
    {
        return BASE64_STANDARD
            .decode(salt)
            .is_ok_and(|salt| hash(&salt, name) == hashed);
    }
    let mut matched = false;
    for pattern in patterns.to_lowercase().split(',') {
        if let Some(denied) = pattern.strip_prefix('!') {
            if pattern_matches(denied, name) {
                return false;
            }
        } else if pattern_matches(pattern, name) {
            matched = true;
        }
    }
    matched
}

/// What a line says about `name`, if anything.
fn parse_line(line: &str, name: &str) -> Option<(Marker, KeyData)> {
    let mut words = line.split_whitespace();
    let (marker, patterns) = match words.next()? {
        "@cert-authority" => (Marker::Authority, words.next()?),
        "@revoked" => (Marker::Revoked, words.next()?),
        first if first.starts_with(['#', '@']) => return None,
        first => (Marker::Key, first),
    };
    let _key_type = words.next()?;
    let encoded = words.next()?;
    if !names_match(patterns, name) {
        return None;
    }
    let key = russh::keys::parse_public_key_base64(encoded).ok()?;
    Some((marker, key.key_data().clone()))
}

/// The records for `name`. Lines that cannot be read are skipped, as ssh skips them.
fn records(text: &str, file: &Path, name: &str) -> Vec<KnownHost> {
    let mut records = Vec::new();
    for (index, line) in text.lines().enumerate() {
        if let Some((marker, key)) = parse_line(line, name) {
            let place = format!("{}:{}", file.display(), index + 1);
            records.push(KnownHost {
                marker,
                key,
                place,
                is_portless: false,
            });
        }
    }
    records
}

/// RSA keys are of one type, whichever hash they sign with.
fn same_key_type(a: &Algorithm, b: &Algorithm) -> bool {
    a == b || (a.clone().is_rsa() && b.clone().is_rsa())
}

const VARIABLE: &str = "SSH_KNOWN_HOSTS";

/// The known_hosts file that the environment names, if it names one.
pub fn named_file() -> Option<PathBuf> {
    std::env::var_os(VARIABLE)
        .filter(|path| !path.is_empty())
        .map(PathBuf::from)
}

/// Fails if that file cannot be read, as every host would then pass for a new one.
pub fn check_named_file() -> Result<(), String> {
    let Some(path) = named_file() else {
        return Ok(());
    };
    let read = std::fs::read(&path).map(drop);
    read.map_err(|error| {
        format!(
            "{VARIABLE}: {}: {error}. To start with no key, make an empty file there",
            path.display()
        )
    })
}

fn read_or_empty(path: &Path) -> String {
    let bytes = std::fs::read(path).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

fn append_to_file(path: &Path, text: &str) -> std::io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(directory)?;
    let mut file = std::fs::OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)?;
    file.write_all(text.as_bytes())
}

/// The known_hosts files, each read once and kept in step with what is added.
#[derive(Default)]
pub struct KnownHostsFiles(Mutex<BTreeMap<PathBuf, String>>);

impl KnownHostsFiles {
    fn with<T>(&self, path: &Path, action: impl FnOnce(&mut String) -> T) -> T {
        let mut texts = self.0.lock().expect("no holder panics");
        let text = texts
            .entry(path.to_owned())
            .or_insert_with(|| read_or_empty(path));
        action(text)
    }

    fn append(&self, path: &Path, line: &str) -> std::io::Result<()> {
        self.with(path, |text| {
            let addition = if text.is_empty() || text.ends_with('\n') {
                format!("{line}\n")
            } else {
                format!("\n{line}\n")
            };
            text.push_str(&addition);
            append_to_file(path, &addition)
        })
    }
}

/// Which keys `StrictHostKeyChecking` lets through.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Strictness {
    KnownOnly,
    AcceptNew,
    AcceptChanged,
}

/// What is known of one hop's keys.
pub struct Trust {
    /// As known_hosts spells it.
    name: String,
    /// As a certificate spells it.
    principal: String,
    records: Vec<KnownHost>,
    revocation_list: Option<PathBuf>,
    strictness: Strictness,
    files: Arc<KnownHostsFiles>,
    record_in: Option<PathBuf>,
    hash_name: bool,
}

impl Trust {
    pub fn new(login: &Login, settings: &SshSettings, files: Arc<KnownHostsFiles>) -> Self {
        let alias = settings.get("hostkeyalias");
        let principal = alias.unwrap_or(settings.hostname()).to_lowercase();
        let name = if alias.is_some() || settings.port() == 22 {
            principal.clone()
        } else {
            format!("[{principal}]:{}", settings.port())
        };
        let mut strictness = match settings.get("stricthostkeychecking") {
            Some("true" | "yes") => Strictness::KnownOnly,
            Some("false" | "no" | "off") => Strictness::AcceptChanged,
            _ => Strictness::AcceptNew,
        };
        let own: Vec<PathBuf> = match std::env::var_os(VARIABLE) {
            // k0sctl's way of turning the check off.
            Some(path) if path.is_empty() => {
                strictness = Strictness::AcceptChanged;
                Vec::new()
            }
            Some(path) => vec![path.into()],
            None => settings.listed_files("userknownhostsfile"),
        };
        let global = settings.listed_files("globalknownhostsfile");
        let mut known = Vec::new();
        for path in own.iter().chain(&global) {
            known.extend(files.with(path, |text| records(text, path, &name)));
        }
        if name != principal {
            let has_own_key = known.iter().any(|record| record.marker == Marker::Key);
            for path in own.iter().chain(&global) {
                let mut portless = files.with(path, |text| records(text, path, &principal));
                portless.retain(|record| record.marker != Marker::Key || !has_own_key);
                known.extend(portless.into_iter().map(|record| KnownHost {
                    is_portless: true,
                    ..record
                }));
            }
        }
        if let Some(pinned) = &login.host_key
            && let Ok(pinned) = PublicKey::from_openssh(pinned.trim())
        {
            known.retain(|record| record.marker == Marker::Revoked);
            known.push(KnownHost {
                marker: Marker::Key,
                key: pinned.key_data().clone(),
                place: "`ssh.hostKey`".to_owned(),
                is_portless: false,
            });
            strictness = Strictness::KnownOnly;
        }
        let revocation_list = match settings.get("revokedhostkeys") {
            Some(_) => settings.files("revokedhostkeys").pop(),
            None => None,
        };
        let record_in = own
            .into_iter()
            .next()
            .filter(|path| path != Path::new("/dev/null"));
        Self {
            name,
            principal,
            records: known,
            revocation_list,
            strictness,
            files,
            record_in,
            hash_name: settings.is_on("hashknownhosts"),
        }
    }

    fn marked(&self, marker: Marker) -> impl Iterator<Item = &KnownHost> {
        self.records
            .iter()
            .filter(move |record| record.marker == marker)
    }

    pub fn knows_an_authority(&self) -> bool {
        self.marked(Marker::Authority).next().is_some()
    }

    /// `supported`, with the types on record first: a host with several keys should show a known one.
    pub fn algorithms(&self, supported: &[Algorithm]) -> Vec<Algorithm> {
        let mut algorithms = supported.to_vec();
        algorithms.sort_by_key(|algorithm| !self.knows_key_type(algorithm));
        algorithms
    }

    fn knows_key_type(&self, algorithm: &Algorithm) -> bool {
        self.marked(Marker::Key)
            .any(|record| same_key_type(algorithm, &record.key.algorithm()))
    }

    /// The record that revokes the key, or the authority that signed its certificate.
    fn revocation(&self, key: &KeyData, certificate: Option<&Certificate>) -> Option<&KnownHost> {
        let signer = certificate.map(Certificate::signature_key);
        self.marked(Marker::Revoked)
            .find(|record| record.key == *key || Some(&record.key) == signer)
    }

    fn vouched_for(&self, certificate: &Certificate) -> bool {
        let authorities: Vec<_> = self
            .marked(Marker::Authority)
            .map(|record| record.key.fingerprint(HashAlg::Sha256))
            .collect();
        let principals = certificate.valid_principals();
        let names_this_host = principals
            .iter()
            .any(|principal| wildcard(&principal.to_lowercase(), &self.principal));
        certificate.validate(&authorities).is_ok()
            && certificate.cert_type().is_host()
            && certificate.critical_options().is_empty()
            && (principals.is_empty() || names_this_host)
    }

    pub fn verify(&self, offered: &PublicKeyOrCertificate) -> Result<(), String> {
        let (key, certificate) = match offered {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), None),
            PublicKeyOrCertificate::Certificate(certificate) => {
                (certificate.public_key(), Some(certificate))
            }
        };
        let name = &self.name;
        let fingerprint = format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256));
        if let Some(revoked) = self.revocation(key, certificate) {
            return Err(format!(
                "{name} shows {fingerprint}, which is revoked at {}",
                revoked.place
            ));
        }
        if let Some(list) = &self.revocation_list {
            let place = format!("RevokedHostKeys {}", list.display());
            if revoked::lists(list, offered)
                .map_err(|error| format!("{place} cannot be read: {error}"))?
            {
                return Err(format!(
                    "{name} shows {fingerprint}, which is revoked in {place}"
                ));
            }
        }
        if certificate.is_some_and(|c| self.vouched_for(c))
            || self.marked(Marker::Key).any(|record| record.key == *key)
        {
            return Ok(());
        }
        let mut expected = self.marked(Marker::Key).find(|record| !record.is_portless);
        if expected.is_none() && certificate.is_some() {
            expected = self
                .marked(Marker::Authority)
                .find(|record| !record.is_portless);
        }
        match (expected, self.strictness) {
            (Some(record), Strictness::AcceptChanged) => {
                tracing::warn!(
                    "the host key of {name} differs from {}, and checking is turned off",
                    record.place
                );
                Ok(())
            }
            (Some(record), _) => Err(format!(
                "{name} shows {fingerprint}, which does not match {}. If the host was reinstalled, remove that entry",
                record.place
            )),
            (None, Strictness::KnownOnly) => Err(format!(
                "{name} shows {fingerprint}, which is unknown, and StrictHostKeyChecking is on"
            )),
            (None, _) => self.record(key, &fingerprint),
        }
    }

    fn record(&self, key: &KeyData, fingerprint: &str) -> Result<(), String> {
        let Some(path) = &self.record_in else {
            tracing::warn!(
                "the host key of {} is not checked, as no known_hosts file is in use",
                self.name
            );
            return Ok(());
        };
        let name = if self.hash_name {
            hashed_name(&self.name)
        } else {
            self.name.clone()
        };
        let key = PublicKey::from(key.clone());
        let encoded = key.to_openssh().map_err(|e| e.to_string())?;
        let line = format!("{name} {}", encoded.trim());
        match self.files.append(path, &line) {
            Ok(()) => tracing::warn!(
                "{} is new: its key {fingerprint} is now in {}",
                self.name,
                path.display()
            ),
            Err(error) => tracing::warn!(
                "{} is new, and its key {fingerprint} could not be put in {}: {error}",
                self.name,
                path.display()
            ),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns() {
        for (patterns, name, expected) in [
            ("a,B.example", "b.example", true),
            ("*.example,!bad.example", "bad.example", false),
            ("10.0.0.?", "10.0.0.7", true),
            ("10.0.0.?", "10.0.0.77", false),
            ("[10.**]:2222", "[10.1.1.1]:2222", true),
            ("[ab]*", "a", false),
            ("*", "anything", true),
            ("host", "[host]:2222", false),
        ] {
            assert_eq!(
                names_match(patterns, name),
                expected,
                "{patterns} against {name}"
            );
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::inside::testing::seeded(1000))]
        #[test]
        fn noise_neither_hides_a_record_nor_makes_one(noise in r"(@revoked|@cert-authority|\|1\||[ \t\n*?!,\[\]|#h=é]|AAAA){0,30}") {
            let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";
            let found = records(&format!("{noise}\nh\t{key} a comment\r\n"), Path::new("f"), "h");
            assert_eq!(found.len(), 1);
            assert_eq!(found[0].place, format!("f:{}", noise.matches('\n').count() + 2));
        }
    }
}
