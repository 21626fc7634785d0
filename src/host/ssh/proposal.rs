//! What the client proposes in a handshake: its algorithms, best first, and its keep-alives.

use std::borrow::Cow;
use std::time::Duration;

use russh::client::Config;
use russh::{Preferred, cipher, kex};

use super::known_hosts::Trust;
use super::settings::SshSettings;
use crate::config::Login;

/// A numeric setting, in which 0 stands for the default.
pub fn number_or(settings: &SshSettings, key: &str, default: u64) -> u64 {
    match settings.get(key).map(str::parse) {
        Some(Ok(number @ 1..)) => number,
        _ => default,
    }
}

fn ciphers() -> Vec<cipher::Name> {
    let mut ciphers = vec![cipher::AES_128_GCM, cipher::AES_256_GCM];
    for &name in Preferred::DEFAULT.cipher.iter() {
        if name != cipher::AES_256_GCM {
            ciphers.push(name);
        }
    }
    ciphers
}

fn announces_extension(name: &str) -> bool {
    name.starts_with("ext-info") || name.starts_with("kex-strict")
}

/// `KexAlgorithms` counts only where the hop's own `options` set it.
fn key_exchanges(login: &Login, settings: &SshSettings) -> Vec<kex::Name> {
    let mut names = Preferred::DEFAULT.kex.to_vec();
    // A server in FIPS mode has no other. As in OpenSSH, they come before the slow ones.
    let nist = [
        kex::ECDH_SHA2_NISTP256,
        kex::ECDH_SHA2_NISTP384,
        kex::ECDH_SHA2_NISTP521,
    ];
    let slow = names
        .iter()
        .position(|name| *name == kex::DH_GEX_SHA256)
        .unwrap_or(names.len());
    names.splice(slow..slow, nist);
    if login.options.contains_key("kexalgorithms")
        && let Some(allowed) = settings.get("kexalgorithms")
    {
        let allowed: Vec<&str> = allowed.split(',').collect();
        // The names that only announce an extension have to stay.
        names.retain(|name| announces_extension(name.as_ref()) || allowed.contains(&name.as_ref()));
    }
    names
}

pub fn config(login: &Login, settings: &SshSettings, trust: &Trust) -> Config {
    let key = trust.algorithms(&Preferred::DEFAULT.key);
    let host_key_certificates = if trust.knows_an_authority() {
        key.clone()
    } else {
        Vec::new()
    };
    let keepalive_seconds = number_or(settings, "serveraliveinterval", 5);
    Config {
        preferred: Preferred {
            kex: Cow::Owned(key_exchanges(login, settings)),
            cipher: Cow::Owned(ciphers()),
            key: Cow::Owned(key),
            host_key_certificates: Cow::Owned(host_key_certificates),
            ..Preferred::DEFAULT
        },
        keepalive_interval: Some(Duration::from_secs(keepalive_seconds)),
        keepalive_max: number_or(settings, "serveralivecountmax", 3) as usize,
        ..Config::default()
    }
}
