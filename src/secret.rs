//! Keeps secrets out of what is shown.
//!
//! Values that `mask` hides are remembered, and scrubbed from text that comes back from hosts. This
//! is the one place that knows of `--no-redact`, so nothing that plans may use it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, RwLock};

use regex_lite::Regex;

use crate::mask::{self, MASK, Masked, harmless};

/// Scrubbing shorter values would shred ordinary words.
const SHORTEST: usize = 6;

static KNOWN: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());
static REVEALED: AtomicBool = AtomicBool::new(false);

/// A bootstrap token, a JSON web token, and a join token of k0s's.
static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    crate::text::pattern(
        r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|H4sI[\w+/=]{40,}",
    )
});

/// Turns all masking off, for `--no-redact`.
pub fn reveal() {
    REVEALED.store(true, Ordering::Relaxed);
}

pub fn is_revealed() -> bool {
    REVEALED.load(Ordering::Relaxed)
}

fn note<'a>(parts: impl IntoIterator<Item = &'a str>) {
    let mut known = KNOWN.write().expect("no writer panics");
    for part in parts {
        if part.len() >= SHORTEST && !harmless(part) {
            known.insert(part.to_owned());
            // k0s logs its components' lines in quotes.
            known.insert(part.replace('\\', r"\\").replace('"', r#"\""#));
        }
    }
}

/// Notes only the credentials in a value that is otherwise shown, for `scrub`.
pub fn remember_credentials(value: &str) {
    note(mask::credentials_in(value));
}

/// Notes a value, and the parts of it that a program might print alone, for `scrub`.
pub fn remember(value: &str) {
    remember_credentials(value);
    for line in value.lines().map(str::trim) {
        let assigned = line
            .split_once(['=', ':'])
            .map(|(_, rest)| rest.trim_matches([' ', '"', '\'']));
        // A line that only opens a YAML key is a word that other text has too.
        let opens_key = |part: &&str| part.ends_with(':') && value.contains('\n');
        let parts = [Some(line), assigned].into_iter().flatten();
        note(parts.filter(|part| !opens_key(part)));
    }
}

/// Notes the value of the setting `name`, unless that makes it harmless.
pub fn remember_setting(name: &str, value: &str) {
    if !mask::harmless_as(name, value) {
        remember(value);
    }
}

/// Any text, without the credentials of the URLs and data source names in it.
pub fn mask_credentials(text: &str) -> String {
    if is_revealed() {
        text.to_owned()
    } else {
        mask::without_credentials(text)
    }
}

/// The text as it is to be shown.
pub fn show(text: &Masked) -> &str {
    if is_revealed() { text.clear() } else { text }
}

/// A URL without its credentials and its query, which are remembered.
pub fn url(url: &str) -> String {
    remember_credentials(url);
    if let Some((_, query)) = mask::split_query(url) {
        remember(query);
    }
    show(&Masked::url(url)).to_owned()
}

/// Text from elsewhere, with every remembered value masked and no terminal control codes.
pub fn scrub(text: &str) -> String {
    let mut text = console::strip_ansi_codes(text)
        .replace(|c: char| c.is_control() && c != '\n' && c != '\t', "");
    if is_revealed() {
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
    mask_credentials(&text)
}

fn starts_like_a_secret(text: &str) -> bool {
    text.bytes().take_while(u8::is_ascii_alphanumeric).count() == 16
}

/// Far quicker than the pattern.
fn may_hold_token(line: &str) -> bool {
    line.contains("eyJ")
        || line.contains("H4sI")
        || line.split('.').skip(1).any(starts_like_a_secret)
}

/// A line of k0s's journal, which may also hold tokens that muster has never seen.
pub fn scrub_journal(line: &str) -> String {
    let line = scrub(line);
    if is_revealed() || !may_hold_token(&line) {
        return line;
    }
    TOKENS.replace_all(&line, MASK).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_switches_quantities_addresses_and_paths_are_harmless() {
        for value in [
            "true",
            "110",
            "500Mi",
            "30s",
            "10.0.0.1,fd00::1",
            "10.0.0.0/8",
            "A=true,B=false",
            "memory.available<500Mi, example.com/a_b=1",
            "/var/log/Audit/audit.log",
            "/scratch/k0s/audit.log",
            "unix:///run/containerd/containerd.sock",
        ] {
            assert!(harmless(value), "{value}");
        }
        for value in [
            "hunter2",
            "12345678",
            "c2VjcmV0==",
            "a=b",
            "http://u:p@h",
            "password: hunter2\nargs:\n- --v=2",
            "--token hunter2 --v=2",
            "token=hunter2=1",
            "c2VjcmV0=,1",
            "hunter2<",
            "/JalrXUtnFEMI/K7MDENG/bPxRfiCYzEXAMPLEKEY",
            "/hooks/0123456789abcdef0123",
            "/etc/k0s hunter2",
        ] {
            assert!(!harmless(value), "{value}");
        }
    }

    #[test]
    fn the_name_decides_whether_a_number_is_harmless() {
        for (name, value, is_harmless) in [
            ("etcd.extraArgs.quota-backend-bytes", "8589934592", true),
            ("token-ttl", "30s", true),
            ("service-account-key-file", "/etc/k0s/sa.pub", true),
            ("vrrpInstances[0].authPass", "1234", false),
            ("DB_PASSWORD", "12345678", false),
        ] {
            assert_eq!(mask::harmless_as(name, value), is_harmless, "{name}");
        }
    }

    #[test]
    fn a_path_or_a_size_stays_in_a_hosts_message() {
        remember_setting("audit-log-path", "/var/log/kubernetes/audit.log");
        remember_setting("quota-backend-bytes", "8589934592");
        let line = "open /var/log/kubernetes/audit.log: permission denied, over 8589934592";
        assert_eq!(scrub(line), line);
    }

    #[test]
    fn credentials_are_masked_and_the_rest_stays() {
        for (text, shown) in [
            ("at https://u:p/w@d@h/f.", "at https://***@h/f."),
            ("nats://token@h:4222", "nats://***@h:4222"),
            ("oci://u:pw@h/a@sha256:ab", "oci://***@h/a@sha256:ab"),
            ("mysql://u:pw@tcp(h:3306)/k", "mysql://***@tcp(h:3306)/k"),
            ("u:pw@tcp(h:3306)/k", "u:***@tcp(h:3306)/k"),
            (
                "pg://h/k?ssl=on&password=pw&a=1",
                "pg://h/k?ssl=on&password=***&a=1",
            ),
            ("host=h password='a b' port=1", "host=h password=*** port=1"),
            (
                "https://h/f?X-Amz-Signature=ab",
                "https://h/f?X-Amz-Signature=***",
            ),
            (
                r#"["https://u:a\"b@h","c@d"]"#,
                r#"["https://***@h","c@d"]"#,
            ),
        ] {
            assert_eq!(mask_credentials(text), shown);
        }
        for text in [
            "ann@laptop: ok",
            "oci://h:5000/pause@sha256:ab",
            "oidc:ann@example.com",
            "https://h/x@v1",
            "https://@h/?",
        ] {
            assert_eq!(url(text), text);
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::inside::testing::seeded(2000))]
        #[test]
        fn masking_leaves_json_whole(text in r#"(://|[:/@"\\' \n?=u]|@tcp\(|password=|&key=|\x01){0,12}"#) {
            let masked = mask_credentials(&serde_json::json!([text, text]).to_string());
            assert_eq!(serde_json::from_str::<Vec<String>>(&masked).unwrap().len(), 2);
        }
    }

    #[test]
    fn a_journal_loses_tokens_and_quoted_secrets() {
        remember(r#"qu"ot\ed-secret"#);
        let line = r#"msg="token abc123.0123456789abcdef, Bearer eyJhbGciOiJS.eyJpc3MiOiJr.c2ln, qu\"ot\\ed-secret""#;
        assert_eq!(scrub_journal(line), r#"msg="token ***, Bearer ***, ***""#);
        assert_eq!(scrub_journal("using abc123.0123456789abcdef"), "using ***");
    }

    #[test]
    fn the_password_of_a_url_is_scrubbed_on_its_own() {
        remember("http://proxy:s3cr3t-pw@10.0.0.1:3128");
        assert_eq!(scrub("denied: s3cr3t-pw\x1b[2J"), "denied: ***");
        assert_eq!(url("https://u:pw@h/f?sig=1"), "https://***@h/f?***");
    }
}
