//! Keeps secrets out of what is shown.
//!
//! Nothing tells us which of a user's values are secret, so free-form values are hidden unless
//! their shape shows them harmless. Hidden values are also remembered, and scrubbed from text that
//! comes back from hosts. Credentials in a URL or a data source name are known by their shape, and
//! are masked in all output, whatever key they stood under.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, RwLock};

use regex_lite::{Captures, Regex};

pub const MASK: &str = "***";

/// Scrubbing shorter values would shred ordinary words.
const SHORTEST: usize = 6;

static KNOWN: RwLock<BTreeSet<String>> = RwLock::new(BTreeSet::new());
static REVEALED: AtomicBool = AtomicBool::new(false);

/// The `@` of an image's digest ends no password.
const DIGEST: &str = "@sha256:";

/// The group `secret` of each is a credential. None takes in an unescaped `"` or half of an escape,
/// so JSON stays JSON.
static CREDENTIALS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [
        // `scheme://user:password@`, where the password may hold `/` and `@`, and `scheme://token@`.
        r#"://?(?<secret>[^\s"\\/:]*:(?:[^\s"\\]|\\["\\])*|[^\s"\\/]+)@"#,
        // MySQL's `user:password@tcp(host)`.
        r#"[\w.%-]:(?<secret>(?:[^\s"\\/]|\\["\\])+)@(?:tcp|unix)?[(/]"#,
        r#"(?i)[?&;][\w.-]*(?:pass|pwd|secret|token|key|sig|credential)[\w.-]*=(?<secret>[^\s"\\&;`]+)"#,
        // The keywords of PostgreSQL and ODBC.
        r#"(?i)\b(?:password|pwd)=(?<secret>'[^'"\\\n]*'|[^\s"\\&;`]+)"#,
    ]
    .map(|pattern| Regex::new(pattern).expect("the patterns are valid"))
});

/// A bootstrap token, a JSON web token, and a join token of k0s's.
static TOKENS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\b[a-z0-9]{6}\.[a-z0-9]{16}\b|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*|H4sI[\w+/=]{40,}")
        .expect("the pattern is valid")
});

/// Turns all masking off, for `--no-redact`.
pub fn reveal() {
    REVEALED.store(true, Ordering::Relaxed);
}

pub fn is_revealed() -> bool {
    REVEALED.load(Ordering::Relaxed)
}

/// Whether a value is a switch, a quantity or an address.
pub fn harmless(value: &str) -> bool {
    value.split(',').all(is_harmless_entry)
}

/// `value`, `name=value` or `name<value`. The whole entry is shown, so the name has to be only a name.
fn is_harmless_entry(entry: &str) -> bool {
    match entry.split_once(['=', '<']) {
        Some((name, value)) => is_name(name.trim_start_matches(' ')) && is_harmless_value(value),
        None => entry.is_empty() || is_harmless_value(entry),
    }
}

fn is_name(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
}

fn is_harmless_value(value: &str) -> bool {
    matches!(value, "true" | "false") || is_quantity(value) || is_address(value)
}

/// A short number with a short unit, such as `500Mi`.
fn is_quantity(value: &str) -> bool {
    let number = value.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '%');
    let unit = &value[number.len()..];
    number.len() <= 5 && unit.len() <= 2 && number.parse::<f64>().is_ok()
}

/// An IP address, or a range of them.
fn is_address(value: &str) -> bool {
    let (address, prefix) = value.split_once('/').unwrap_or((value, "0"));
    address.parse::<IpAddr>().is_ok() && prefix.parse::<u8>().is_ok()
}

/// The credentials in a text, and of `user:password` the password alone too.
fn credentials(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for piece in text
        .split(DIGEST)
        .filter(|piece| piece.contains(['@', '=']))
    {
        for one in CREDENTIALS.iter().flat_map(|one| one.captures_iter(piece)) {
            let secret = one.name("secret").map_or("", |secret| secret.as_str());
            found.push(secret);
            found.extend(secret.split_once(':').map(|(_, password)| password));
        }
    }
    found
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
    note(credentials(value));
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

fn mask_match(found: &Captures) -> String {
    let whole = found.get(0).expect("a match has a whole");
    let mut text = whole.as_str().to_owned();
    if let Some(secret) = found.name("secret") {
        text.replace_range(
            secret.start() - whole.start()..secret.end() - whole.start(),
            MASK,
        );
    }
    text
}

/// Far quicker than the patterns, which matters for a journal.
fn may_hold_credentials(piece: &str) -> bool {
    const KEYS: [&str; 7] = ["pass", "pwd", "secret", "token", "key", "sig", "credential"];
    let lower = piece.to_ascii_lowercase();
    piece.contains('@') || (piece.contains('=') && KEYS.iter().any(|key| lower.contains(key)))
}

fn mask_piece(piece: &str) -> String {
    let mut piece = piece.to_owned();
    if may_hold_credentials(&piece) && !is_revealed() {
        for pattern in CREDENTIALS.iter() {
            piece = pattern.replace_all(&piece, mask_match).into_owned();
        }
    }
    piece
}

/// Any text, without the credentials of the URLs and data source names in it.
pub fn mask_credentials(text: &str) -> String {
    let mask_line = |line: &str| Vec::from_iter(line.split(DIGEST).map(mask_piece)).join(DIGEST);
    text.split_inclusive('\n').map(mask_line).collect()
}

/// A value that is never shown.
pub fn hide(value: &str) -> String {
    if is_revealed() {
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

/// The name of the program that a shell command starts, and no more of it.
pub fn program(command: &str) -> String {
    let command = command.trim();
    let (first, rest) = command
        .split_once(char::is_whitespace)
        .unwrap_or((command, ""));
    match (is_name(first), rest) {
        (false, _) => MASK.to_owned(),
        (true, "") => first.to_owned(),
        (true, _) => format!("{first} {MASK}"),
    }
}

/// A shell command, whose arguments are free-form.
pub fn command(command: &str) -> String {
    if is_revealed() {
        command.replace(char::is_control, " ")
    } else {
        program(command)
    }
}

/// A URL without its credentials and its query, which are remembered.
pub fn url(url: &str) -> String {
    remember_credentials(url);
    match url.split_once('?') {
        Some((address, query)) if !query.is_empty() && !query.contains('@') => {
            remember(query);
            format!("{}?{}", mask_credentials(address), hide(query))
        }
        _ => mask_credentials(url),
    }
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
    fn only_switches_quantities_and_addresses_are_harmless() {
        for value in [
            "true",
            "110",
            "500Mi",
            "30s",
            "10.0.0.1,fd00::1",
            "10.0.0.0/8",
            "A=true,B=false",
            "memory.available<500Mi, example.com/a_b=1",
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
        ] {
            assert!(!harmless(value), "{value}");
        }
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
