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

use super::settings::Settings;
use crate::config::Login;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Marker {
    Key,
    Authority,
    Revoked,
}

#[derive(Debug)]
struct Record {
    marker: Marker,
    key: KeyData,
    place: String,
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
    BASE64_STANDARD.encode(hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt),
        name.as_bytes(),
    ))
}

fn names_match(patterns: &str, name: &str) -> bool {
    if let Some((salt, hashed)) = patterns
        .strip_prefix("|1|")
        .and_then(|rest| rest.split_once('|'))
    {
        return BASE64_STANDARD
            .decode(salt)
            .is_ok_and(|salt| hash(&salt, name) == hashed);
    }
    let patterns = patterns.to_lowercase();
    let fits = |pattern: &str| {
        pattern == name || (pattern.contains(['*', '?']) && wildcard(pattern, name))
    };
    let (denied, allowed): (Vec<&str>, Vec<&str>) = patterns
        .split(',')
        .partition(|pattern| pattern.starts_with('!'));
    allowed.into_iter().any(fits) && !denied.into_iter().any(|pattern| fits(&pattern[1..]))
}

/// The records for `name`. Lines that cannot be read are skipped, as ssh skips them.
fn records(text: &str, file: &Path, name: &str) -> Vec<Record> {
    let record = |(index, line): (usize, &str)| {
        let mut words = line.split_whitespace();
        let (marker, patterns) = match words.next()? {
            "@cert-authority" => (Marker::Authority, words.next()?),
            "@revoked" => (Marker::Revoked, words.next()?),
            first if first.starts_with(['#', '@']) => return None,
            first => (Marker::Key, first),
        };
        let encoded = words.nth(1).filter(|_| names_match(patterns, name))?;
        let key = russh::keys::parse_public_key_base64(encoded)
            .ok()?
            .key_data()
            .clone();
        Some(Record {
            marker,
            key,
            place: format!("{}:{}", file.display(), index + 1),
        })
    };
    text.lines().enumerate().filter_map(record).collect()
}

/// The known_hosts files, each read once and kept in step with what is added.
#[derive(Default)]
pub struct Files(Mutex<BTreeMap<PathBuf, String>>);

impl Files {
    fn with<T>(&self, path: &Path, action: impl FnOnce(&mut String) -> T) -> T {
        let read =
            || String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).into_owned();
        action(
            self.0
                .lock()
                .expect("no holder panics")
                .entry(path.to_owned())
                .or_insert_with(read),
        )
    }

    fn append(&self, path: &Path, line: &str) -> std::io::Result<()> {
        self.with(path, |text| {
            let line = format!(
                "{}{line}\n",
                if text.is_empty() || text.ends_with('\n') {
                    ""
                } else {
                    "\n"
                }
            );
            text.push_str(&line);
            std::fs::DirBuilder::new()
                .recursive(true)
                .mode(0o700)
                .create(path.parent().unwrap_or(path))?;
            std::fs::OpenOptions::new()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(path)?
                .write_all(line.as_bytes())
        })
    }
}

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
    records: Vec<Record>,
    strictness: Strictness,
    files: Arc<Files>,
    record_in: Option<PathBuf>,
    hash_name: bool,
}

impl Trust {
    pub fn new(login: &Login, settings: &Settings, files: Arc<Files>) -> Self {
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
        let own: Vec<PathBuf> = match std::env::var_os("SSH_KNOWN_HOSTS") {
            // k0sctl's way of turning the check off.
            Some(path) if path.is_empty() => {
                strictness = Strictness::AcceptChanged;
                Vec::new()
            }
            Some(path) => vec![path.into()],
            None => settings.listed_files("userknownhostsfile"),
        };
        let all = own
            .iter()
            .cloned()
            .chain(settings.listed_files("globalknownhostsfile"));
        let mut records: Vec<Record> = all
            .flat_map(|path| files.with(&path, |text| records(text, &path, &name)))
            .collect();
        if let Some(pinned) = login
            .host_key
            .as_deref()
            .and_then(|key| PublicKey::from_openssh(key.trim()).ok())
        {
            records.retain(|record| record.marker == Marker::Revoked);
            records.push(Record {
                marker: Marker::Key,
                key: pinned.key_data().clone(),
                place: "`ssh.hostKey`".to_owned(),
            });
            strictness = Strictness::KnownOnly;
        }
        let record_in = own
            .into_iter()
            .next()
            .filter(|path| path != Path::new("/dev/null"));
        Self {
            name,
            principal,
            records,
            strictness,
            files,
            record_in,
            hash_name: settings.is_on("hashknownhosts"),
        }
    }

    fn marked(&self, marker: Marker) -> impl Iterator<Item = &Record> {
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
        let same = |a: &Algorithm, b: Algorithm| *a == b || (a.clone().is_rsa() && b.is_rsa());
        algorithms.sort_by_key(|algorithm| {
            !self
                .marked(Marker::Key)
                .any(|record| same(algorithm, record.key.algorithm()))
        });
        algorithms
    }

    fn vouched_for(&self, certificate: &Certificate) -> bool {
        let authorities: Vec<_> = self
            .marked(Marker::Authority)
            .map(|record| record.key.fingerprint(HashAlg::Sha256))
            .collect();
        let principals = certificate.valid_principals();
        certificate.validate(&authorities).is_ok()
            && certificate.cert_type().is_host()
            && certificate.critical_options().is_empty()
            && (principals.is_empty()
                || principals
                    .iter()
                    .any(|principal| wildcard(&principal.to_lowercase(), &self.principal)))
    }

    pub fn verify(&self, offered: &PublicKeyOrCertificate) -> Result<(), String> {
        let (key, certificate) = match offered {
            PublicKeyOrCertificate::PublicKey { key, .. } => (key.key_data(), None),
            PublicKeyOrCertificate::Certificate(certificate) => {
                (certificate.public_key(), Some(certificate))
            }
        };
        let (name, fingerprint) = (
            &self.name,
            format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256)),
        );
        let involved = |record: &&Record| {
            record.key == *key || certificate.is_some_and(|c| *c.signature_key() == record.key)
        };
        if let Some(revoked) = self.marked(Marker::Revoked).find(involved) {
            return Err(format!(
                "{name} shows {fingerprint}, which is revoked at {}",
                revoked.place
            ));
        }
        if certificate.is_some_and(|c| self.vouched_for(c))
            || self.marked(Marker::Key).any(|record| record.key == *key)
        {
            return Ok(());
        }
        let expected = self
            .marked(Marker::Key)
            .chain(
                self.marked(Marker::Authority)
                    .filter(|_| certificate.is_some()),
            )
            .next();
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
            return Ok(());
        };
        let salt = &crate::digest::Digest::of(crate::digest::nonce())
            .to_string()
            .into_bytes()[..20];
        let name = if self.hash_name {
            format!(
                "|1|{}|{}",
                BASE64_STANDARD.encode(salt),
                hash(salt, &self.name)
            )
        } else {
            self.name.clone()
        };
        let line = format!(
            "{name} {}",
            PublicKey::from(key.clone())
                .to_openssh()
                .map_err(|e| e.to_string())?
                .trim()
        );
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
        #![proptest_config(crate::testing::seeded(1000))]
        #[test]
        fn noise_neither_hides_a_record_nor_makes_one(noise in r"(@revoked|@cert-authority|\|1\||[ \t\n*?!,\[\]|#h=é]|AAAA){0,30}") {
            let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";
            let found = records(&format!("{noise}\nh\t{key} a comment\r\n"), Path::new("f"), "h");
            assert_eq!(found.len(), 1);
            assert_eq!(found[0].place, format!("f:{}", noise.matches('\n').count() + 2));
        }
    }
}
