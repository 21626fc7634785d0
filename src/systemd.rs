//! systemd's files: their paths, how a value is written so that it arrives unchanged, and how what
//! others wrote is read. `ExecStart=`, `Environment=` and environment files each escape differently.

use std::collections::BTreeMap;
use std::ops::Range;

pub fn unit_path(service: &str) -> String {
    format!("/etc/systemd/system/{service}.service")
}

/// The drop-in that k0sctl also writes, so that neither tool's can mask the other's.
pub fn drop_in_path(service: &str) -> String {
    format!("/etc/systemd/system/{service}.service.d/env.conf")
}

pub fn environment_path(service: &str) -> String {
    format!("/etc/k0s/{service}.env")
}

/// A value in which only specifiers are special, such as a path in a condition.
pub fn escape_path(path: &str) -> String {
    path.replace('%', "%%")
}

/// The value of `ExecStart=` for a program and its arguments, on one line whatever they hold.
pub fn command_line(argv: &[String]) -> String {
    let words: Vec<String> = argv
        .iter()
        .map(|argument| quote_argument(argument))
        .collect();
    words.join(" ")
}

fn quote_argument(argument: &str) -> String {
    let plain = argument
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_=/.,:+@".contains(c));
    if plain && !argument.is_empty() {
        return argument.to_owned();
    }
    let mut escaped = String::new();
    for c in argument.chars() {
        match c {
            '"' | '\\' => escaped.extend(['\\', c]),
            '%' | '$' => escaped.extend([c, c]),
            '\0'..='\x1f' | '\x7f' => escaped += &format!("\\x{:02x}", u32::from(c)),
            _ => escaped.push(c),
        }
    }
    format!("\"{escaped}\"")
}

/// What takes a backslash between double quotes in an environment file.
const SPECIAL_IN_QUOTES: [char; 4] = ['"', '\\', '`', '$'];

/// One line of an environment file. A newline stays as it is, inside the quotes.
pub fn assignment(name: &str, value: &str) -> String {
    let mut escaped = String::new();
    for c in value.chars() {
        if SPECIAL_IN_QUOTES.contains(&c) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    format!("{name}=\"{escaped}\"")
}

/// Splits a directive's value into words, decoding quotes, C escapes and `%%`.
fn words(value: &str) -> Vec<String> {
    let value = value.replace("%%", "%");
    let mut words: Vec<Vec<u8>> = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quote: Option<u8> = None;
    let mut rest = value.as_bytes();
    while let [byte, after @ ..] = rest {
        rest = after;
        match (*byte, quote) {
            (b' ' | b'\t', None) => words.extend(word.take()),
            (b'"' | b'\'', None) => {
                quote = Some(*byte);
                // `""` is a word too.
                word.get_or_insert_default();
            }
            (byte, Some(open)) if byte == open => quote = None,
            (b'\\', _) => match unescape(rest) {
                Some(escape) => {
                    word.get_or_insert_default().extend(escape.bytes);
                    rest = &rest[escape.length..];
                }
                None => word.get_or_insert_default().push(b'\\'),
            },
            (byte, _) => word.get_or_insert_default().push(byte),
        }
    }
    words.extend(word);
    words
        .iter()
        .map(|bytes| String::from_utf8_lossy(bytes).into_owned())
        .collect()
}

/// A C escape: what it stands for, and how much of the text after the backslash it takes.
struct Escape {
    bytes: Vec<u8>,
    length: usize,
}

/// Reads the escape in the text that follows a backslash.
fn unescape(text: &[u8]) -> Option<Escape> {
    let byte = match *text.first()? {
        b'x' => return byte_escape(text, 1..3, 16),
        b'0'..=b'3' => return byte_escape(text, 0..3, 8),
        b'u' => return unicode_escape(text, 1..5),
        b'U' => return unicode_escape(text, 1..9),
        b'a' => 0x07,
        b'b' => 0x08,
        b'f' => 0x0c,
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'v' => 0x0b,
        b's' => b' ',
        itself @ (b'\\' | b'"' | b'\'') => itself,
        _ => return None,
    };
    Some(Escape {
        bytes: vec![byte],
        length: 1,
    })
}

fn byte_escape(text: &[u8], digits: Range<usize>, radix: u32) -> Option<Escape> {
    let length = digits.end;
    let code = parse_number(text.get(digits)?, radix)?;
    let bytes = vec![u8::try_from(code).ok()?];
    Some(Escape { bytes, length })
}

fn unicode_escape(text: &[u8], digits: Range<usize>) -> Option<Escape> {
    let length = digits.end;
    let code = parse_number(text.get(digits)?, 16)?;
    let bytes = char::from_u32(code)?.to_string().into_bytes();
    Some(Escape { bytes, length })
}

fn parse_number(digits: &[u8], radix: u32) -> Option<u32> {
    let digits = std::str::from_utf8(digits).ok()?;
    u32::from_str_radix(digits, radix).ok()
}

/// Whether a line ends in a backslash that is not itself escaped.
fn is_continued(line: &str) -> bool {
    let backslashes = line.len() - line.trim_end_matches('\\').len();
    backslashes % 2 == 1
}

/// A unit file's lines, without comments and with continued lines joined.
fn logical_lines(text: &str) -> Vec<String> {
    let mut lines = text
        .lines()
        .map(str::trim_ascii)
        .filter(|line| !line.starts_with(['#', ';']));
    let mut joined = Vec::new();
    while let Some(line) = lines.next() {
        let mut line = line.to_owned();
        while is_continued(&line) {
            line.pop();
            line.push(' ');
            line += lines.next().unwrap_or_default();
        }
        joined.push(line);
    }
    joined
}

/// What a unit file or a drop-in says about the process.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Unit {
    /// The last `ExecStart=`, if there is one.
    pub argv: Option<Vec<String>>,
    pub environment: BTreeMap<String, String>,
    pub unset: Vec<String>,
}

impl Unit {
    pub fn parse(text: &str) -> Self {
        let mut unit = Self::default();
        let mut in_service = false;
        for line in logical_lines(text) {
            if line.starts_with('[') {
                in_service = line == "[Service]";
            }
            if in_service && let Some((key, value)) = line.split_once('=') {
                unit.read_directive(key.trim(), words(value));
            }
        }
        unit
    }

    fn read_directive(&mut self, key: &str, words: Vec<String>) {
        match key {
            "ExecStart" => {
                self.argv = Some(words.iter().map(|word| word.replace("$$", "$")).collect());
            }
            "Environment" if words.is_empty() => self.environment.clear(),
            "Environment" => {
                for word in words {
                    if let Some((name, value)) = word.split_once('=') {
                        self.environment.insert(name.to_owned(), value.to_owned());
                    }
                }
            }
            "UnsetEnvironment" => self.unset.extend(words),
            _ => {}
        }
    }
}

/// Reads an environment file.
pub fn parse_environment(text: &str) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    let mut rest = text.trim_ascii_start();
    while !rest.is_empty() {
        let line = rest.split('\n').next().unwrap_or_default();
        let is_comment = line.starts_with(['#', ';']);
        if !is_comment && let Some((name, _)) = line.split_once('=') {
            let (value, after) = read_value(&rest[name.len() + 1..]);
            variables.insert(name.trim().to_owned(), value);
            rest = after;
        } else {
            rest = &rest[line.len()..];
        }
        rest = rest.trim_ascii_start();
    }
    variables
}

/// Reads what follows a variable's `=`, which may span lines, and returns the text after it.
fn read_value(text: &str) -> (String, &str) {
    let text = text.trim_start_matches([' ', '\t']);
    let mut chars = text.chars();
    let quote = if text.starts_with(['"', '\'']) {
        chars.next()
    } else {
        None
    };
    let terminator = quote.unwrap_or('\n');
    let mut value = String::new();
    while let Some(c) = chars.next()
        && c != terminator
    {
        if c != '\\' || quote == Some('\'') {
            value.push(c);
            continue;
        }
        match chars.next() {
            Some('\n') | None => {}
            Some(next) if quote.is_none() || SPECIAL_IN_QUOTES.contains(&next) => value.push(next),
            Some(next) => value.extend(['\\', next]),
        }
    }
    if quote.is_none() {
        value.truncate(value.trim_end().len());
    }
    (value, chars.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inside::testing::{AWKWARD, seeded};

    proptest::proptest! {
        #![proptest_config(seeded(3000))]
        #[test]
        fn an_argument_comes_back_and_adds_no_directive(a in AWKWARD, b in AWKWARD) {
            let argv = vec!["/bin/k0s".to_owned(), format!("--a={a}"), b];
            let line = command_line(&argv);
            assert!(!line.contains(['\n', '\r']));
            assert_eq!(Unit::parse(&format!("[Service]\nExecStart={line}\n")), Unit { argv: Some(argv), ..Unit::default() });
        }

        #[test]
        fn a_variable_comes_back_and_adds_no_other(a in AWKWARD, b in AWKWARD) {
            let file = format!("{}\n{}\n", assignment("A", &a), assignment("B", &b));
            assert_eq!(parse_environment(&file), [("A".to_owned(), a), ("B".to_owned(), b)].into());
        }

        #[test]
        fn noise_before_a_section_does_not_change_it(noise in AWKWARD) {
            parse_environment(&noise);
            let unit = Unit::parse(&format!("[Service]\nExecStart={noise}\nEnvironment={noise}\n\n\n[Service]\nExecStart=a b"));
            assert_eq!(unit.argv.unwrap(), ["a", "b"]);
        }
    }

    #[test]
    fn the_styles_that_k0s_and_k0sctl_have_written() {
        let unit = Unit::parse(
            "[Service]\nExecStart=/k0s \"worker\" --labels=\"a=1,b=2\" \\\n --kubelet-extra-args=--a=1\\x20--b=2\n\
             Environment=\"GO=a\\tb\\u00e9\"\nEnvironment='SH=a b' BARE=1\n",
        );
        assert_eq!(
            unit.argv.unwrap(),
            [
                "/k0s",
                "worker",
                "--labels=a=1,b=2",
                "--kubelet-extra-args=--a=1 --b=2"
            ]
        );
        assert_eq!(
            Vec::from_iter(unit.environment.values()),
            ["1", "a\tbé", "a b"]
        );
    }
}
