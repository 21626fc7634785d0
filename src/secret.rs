//! Keeps secrets out of what is shown.
//!
//! Nothing tells us which of a user's values are secret, so free-form values are hidden unless
//! their shape shows them harmless. Hidden values are also remembered, and scrubbed from text that
//! comes back from hosts.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};

pub const MASK: &str = "***";

/// Scrubbing shorter values would shred ordinary words.
const SHORTEST: usize = 6;

static KNOWN: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());
static REVEALED: AtomicBool = AtomicBool::new(false);

/// Turns all masking off, for `--no-redact`.
pub fn reveal() {
    REVEALED.store(true, Ordering::Relaxed);
}

fn revealed() -> bool {
    REVEALED.load(Ordering::Relaxed)
}

/// Whether a value is a switch, a quantity or an address.
pub fn harmless(value: &str) -> bool {
    !value.ends_with('=') && value.split(',').all(is_harmless_entry)
}

/// Of `name=value` and `name<value`, only the value counts.
fn is_harmless_entry(entry: &str) -> bool {
    let value = entry.rsplit(['=', '<']).next().unwrap_or(entry);
    matches!(value, "" | "true" | "false") || is_quantity(value) || is_address(value)
}

/// A short number with a short unit, such as `500Mi`.
fn is_quantity(value: &str) -> bool {
    let number = value.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '%');
    let unit = &value[number.len()..];
    number.len() <= 5 && unit.len() <= 2 && number.parse::<f64>().is_ok()
}

/// An IP address, alone or before a `/`.
fn is_address(value: &str) -> bool {
    let address = value.split('/').next().unwrap_or(value);
    address.parse::<IpAddr>().is_ok()
}

/// Notes a value, and the parts of it that a program might print alone, for `scrub`.
pub fn remember(value: &str) {
    let mut known = KNOWN.write().expect("no writer panics");
    for line in value.lines().map(str::trim) {
        let assigned = line
            .split_once(['=', ':'])
            .map(|(_, rest)| rest.trim_matches([' ', '"', '\'']));
        let password = userinfo(line).and_then(|info| info.rsplit(':').next());
        for part in [Some(line), assigned, password].into_iter().flatten() {
            // A line that only opens a YAML key is a word that other text has too.
            let opens_key = part.ends_with(':') && value.contains('\n');
            if part.len() >= SHORTEST && !harmless(part) && !opens_key {
                known.insert(part.to_owned());
            }
        }
    }
}

fn userinfo(url: &str) -> Option<&str> {
    let (_, rest) = url.split_once("://")?;
    let authority = rest.split('/').next()?;
    let (userinfo, _) = authority.rsplit_once('@')?;
    Some(userinfo)
}

/// A value that is never shown.
pub fn hide(value: &str) -> String {
    if revealed() {
        value.to_owned()
    } else {
        MASK.to_owned()
    }
}

/// A free-form value, shown only if it is harmless.
pub fn guard(value: &str) -> String {
    if harmless(value) {
        value.to_owned()
    } else {
        hide(value)
    }
}

/// A URL without its credentials and its query, which are remembered.
pub fn url(url: &str) -> String {
    let mut shown = url.to_owned();
    let query = url.split_once('?').map(|(_, query)| query);
    for part in [userinfo(url), query].into_iter().flatten() {
        remember(part);
        shown = shown.replace(part, &hide(part));
    }
    shown
}

/// Text from elsewhere, with every remembered value masked and no terminal control codes.
pub fn scrub(text: &str) -> String {
    let mut text = console::strip_ansi_codes(text)
        .replace(|c: char| c.is_control() && c != '\n' && c != '\t', "");
    if revealed() {
        return text;
    }
    let known = KNOWN.read().expect("no writer panics");
    let mut found: Vec<&String> = known
        .iter()
        .filter(|value| text.contains(value.as_str()))
        .collect();
    found.sort_by_key(|value| std::cmp::Reverse(value.len()));
    for value in found {
        text = text.replace(value.as_str(), MASK);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_switches_quantities_and_addresses_are_harmless() {
        for value in [
            "true",
            "110",
            "500Mi",
            "30s",
            "10.0.0.1,fd00::1",
            "10.0.0.0/8",
            "A=true,B=false",
        ] {
            assert!(harmless(value), "{value}");
        }
        for value in ["hunter2", "12345678", "c2VjcmV0==", "a=b", "http://u:p@h"] {
            assert!(!harmless(value), "{value}");
        }
    }

    #[test]
    fn the_password_of_a_url_is_scrubbed_on_its_own() {
        remember("http://proxy:s3cr3t-pw@10.0.0.1:3128");
        assert_eq!(scrub("denied: s3cr3t-pw\x1b[2J"), "denied: ***");
        assert_eq!(url("https://u:pw@h/f?sig=1"), "https://***@h/f?***");
    }
}
