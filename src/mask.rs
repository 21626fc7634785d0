//! Which values are masked, and how. Pure: whether masking is on is for `secret` to say.
//!
//! Nothing tells us which of a user's values are secret, so free-form values are hidden unless
//! their shape shows them harmless. Credentials in a URL or a data source name are known by their
//! shape, and are masked whatever key they stood under.

use std::cmp::Ordering;
use std::fmt;
use std::net::IpAddr;
use std::ops::Deref;
use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use serde::{Serialize, Serializer};

pub const MASK: &str = "***";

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
    .map(crate::text::pattern)
});

/// The top directories that mark a text as a path, whatever follows.
const ROOTS: [&str; 13] = [
    "bin", "data", "dev", "etc", "home", "lib", "mnt", "opt", "root", "run", "srv", "usr", "var",
];

/// Whether a value is a switch, a quantity, an address or a path.
pub fn harmless(value: &str) -> bool {
    value.split(',').all(is_harmless_entry)
}

/// Whether the name of a setting or a file suggests that it holds a secret.
pub fn names_secret(name: &str) -> bool {
    const WORDS: [&str; 11] = [
        "pass", "pwd", "secret", "token", "key", "cred", "auth", "pin", "salt", "seed", "licen",
    ];
    let name = name.to_ascii_lowercase();
    WORDS.iter().any(|word| name.contains(word))
}

/// Whether the value of the setting `name` is harmless. The name decides what a number is: a size,
/// however long, or a PIN, however short.
pub fn harmless_as(name: &str, value: &str) -> bool {
    if names_secret(name.rsplit('.').next().unwrap_or(name)) {
        harmless(value) && (!is_quantity(value) || humantime::parse_duration(value).is_ok())
    } else {
        harmless(value) || value.parse::<i64>().is_ok()
    }
}

/// A long run of letters and digits, as in a key or a token.
fn looks_random(word: &str) -> bool {
    let has = |class: fn(&u8) -> bool| word.as_bytes().iter().any(class);
    word.len() >= 16 && has(u8::is_ascii_digit) && has(u8::is_ascii_alphabetic)
}

/// Whether a line of a text shows any sign of a secret: by the name that it assigns to, or by its shape.
pub fn suggests_secret(line: &str) -> bool {
    let assigns_secret = line.split_once(['=', ':']).is_some_and(|(name, value)| {
        names_secret(name) && !harmless_as(name, value.trim_matches([' ', '"', '\'', ',']))
    });
    let mut words = line.split(|c: char| !c.is_ascii_alphanumeric() && !"+/".contains(c));
    assigns_secret
        || line.contains("PRIVATE KEY")
        || !credentials_in(line).is_empty()
        || words.any(|word| looks_random(word) && !is_path(word))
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
    matches!(value, "true" | "false") || is_quantity(value) || is_address(value) || is_path(value)
}

/// An absolute path. A key in base64 or the path of a webhook may begin with a slash too, so one
/// outside the usual directories has to consist of plain words.
fn is_path(value: &str) -> bool {
    let path = value.strip_prefix("unix://").unwrap_or(value);
    let Some(steps) = path.strip_prefix('/').filter(|steps| is_name(steps)) else {
        return false;
    };
    let is_word = |step: &str| !looks_random(step) && !step.contains(char::is_uppercase);
    let root = steps.split('/').next().unwrap_or_default();
    ROOTS.contains(&root) || steps.split('/').all(is_word)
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
pub fn credentials_in(text: &str) -> Vec<&str> {
    let mut found = Vec::new();
    for piece in text
        .split(DIGEST)
        .filter(|piece| piece.contains(['@', '=']))
    {
        for captures in CREDENTIALS
            .iter()
            .flat_map(|pattern| pattern.captures_iter(piece))
        {
            let secret = captures.name("secret").map_or("", |secret| secret.as_str());
            found.push(secret);
            found.extend(secret.split_once(':').map(|(_, password)| password));
        }
    }
    found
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
    if may_hold_credentials(&piece) {
        for pattern in CREDENTIALS.iter() {
            piece = pattern.replace_all(&piece, mask_match).into_owned();
        }
    }
    piece
}

/// Any text, without the credentials of the URLs and data source names in it.
pub fn without_credentials(text: &str) -> String {
    let mask_line = |line: &str| Vec::from_iter(line.split(DIGEST).map(mask_piece)).join(DIGEST);
    text.split_inclusive('\n').map(mask_line).collect()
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

/// A URL's address and its query, if it has one.
pub fn split_query(url: &str) -> Option<(&str, &str)> {
    url.split_once('?')
        .filter(|(_, query)| !query.is_empty() && !query.contains('@'))
}

/// Text that may hold a secret. It reads, prints and compares as it may be shown.
#[derive(Clone)]
pub struct Masked {
    shown: String,
    /// The whole text, if that is another.
    clear: Option<String>,
}

impl Masked {
    fn new(shown: String, clear: &str) -> Self {
        Self {
            clear: (shown != clear).then(|| clear.to_owned()),
            shown,
        }
    }

    /// A value that is never shown.
    pub fn hidden(value: &str) -> Self {
        Self::new(MASK.to_owned(), value)
    }

    /// The free-form value of the setting `name`, which is shown only if it is harmless.
    pub fn unless_harmless(name: &str, value: &str) -> Self {
        if harmless_as(name, value) {
            value.into()
        } else {
            Self::hidden(value)
        }
    }

    /// A URL, which is shown without its credentials and its query.
    pub fn url(url: &str) -> Self {
        match split_query(url) {
            Some((address, _)) => {
                Self::new(format!("{}?{MASK}", without_credentials(address)), url)
            }
            None => Self::new(without_credentials(url), url),
        }
    }

    /// A shell command, of which only the program's name is shown.
    pub fn command(command: &str) -> Self {
        Self::new(program(command), command)
    }

    /// Makes the same edit to the shown text and to the whole.
    pub fn map(&self, edit: impl Fn(&str) -> String) -> Self {
        Self {
            shown: edit(&self.shown),
            clear: self.clear.as_deref().map(edit),
        }
    }

    /// The whole text, secrets included.
    pub fn clear(&self) -> &str {
        self.clear.as_ref().unwrap_or(&self.shown)
    }
}

impl<T: Into<String>> From<T> for Masked {
    fn from(text: T) -> Self {
        Self {
            shown: text.into(),
            clear: None,
        }
    }
}

impl Deref for Masked {
    type Target = str;

    fn deref(&self) -> &str {
        &self.shown
    }
}

impl PartialEq for Masked {
    fn eq(&self, other: &Self) -> bool {
        self.shown == other.shown
    }
}

impl Eq for Masked {}

impl Ord for Masked {
    fn cmp(&self, other: &Self) -> Ordering {
        self.shown.cmp(&other.shown)
    }
}

impl PartialOrd for Masked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Masked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.shown)
    }
}

impl fmt::Debug for Masked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", self.shown)
    }
}

impl Serialize for Masked {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.shown.serialize(serializer)
    }
}
