//! systemd's files: their paths, how a value is written so that it arrives unchanged, and how what
//! others wrote is read. `ExecStart=`, `Environment=` and environment files each escape differently.

use std::collections::BTreeMap;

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
    let word = |argument: &String| {
        let plain = |c: char| c.is_ascii_alphanumeric() || "-_=/.,:+@".contains(c);
        if !argument.is_empty() && argument.chars().all(plain) {
            return argument.clone();
        }
        let escape = |c: char| match c {
            '"' | '\\' => format!("\\{c}"),
            '%' | '$' => format!("{c}{c}"),
            c if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
            c => c.to_string(),
        };
        format!("\"{}\"", argument.chars().map(escape).collect::<String>())
    };
    argv.iter().map(word).collect::<Vec<String>>().join(" ")
}

/// One line of an environment file. A newline stays as it is, inside the quotes.
pub fn assignment(name: &str, value: &str) -> String {
    let escape = |c: char| {
        matches!(c, '"' | '\\' | '`' | '$')
            .then_some('\\')
            .into_iter()
            .chain([c])
    };
    format!(
        "{name}=\"{}\"",
        value.chars().flat_map(escape).collect::<String>()
    )
}

/// Splits a directive's value into words, undoing quotes, C escapes and `%%`.
fn words(value: &str) -> Vec<String> {
    let value = value.replace("%%", "%");
    let (mut words, mut word, mut quote): (Vec<Vec<u8>>, Option<Vec<u8>>, Option<u8>) =
        (Vec::new(), None, None);
    let mut rest = value.as_bytes();
    while let [byte, after @ ..] = rest {
        rest = after;
        match (*byte, quote) {
            (b' ' | b'\t', None) => words.extend(word.take()),
            (b'"' | b'\'', None) => (quote, word) = (Some(*byte), Some(word.unwrap_or_default())),
            (byte, Some(open)) if byte == open => quote = None,
            (b'\\', _) => word.get_or_insert_default().extend(unescape(&mut rest)),
            (byte, _) => word.get_or_insert_default().push(byte),
        }
    }
    words
        .into_iter()
        .chain(word)
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        .collect()
}

/// Takes what follows a backslash off `rest`.
fn unescape(rest: &mut &[u8]) -> Vec<u8> {
    let number = |from: usize, to: usize, radix: u32| {
        let digits = std::str::from_utf8(rest.get(from..to)?).ok()?;
        Some((u32::from_str_radix(digits, radix).ok()?, to))
    };
    let character =
        |(code, taken): (u32, usize)| Some((char::from_u32(code)?.to_string().into_bytes(), taken));
    let byte = |(code, taken): (u32, usize)| Some((vec![u8::try_from(code).ok()?], taken));
    let decoded = match rest.first() {
        Some(b'x') => number(1, 3, 16).and_then(byte),
        Some(b'0'..=b'3') => number(0, 3, 8).and_then(byte),
        Some(b'u') => number(1, 5, 16).and_then(character),
        Some(b'U') => number(1, 9, 16).and_then(character),
        Some(letter) => b"abfnrtvs\\\"'"
            .iter()
            .position(|l| l == letter)
            .map(|i| (vec![b"\x07\x08\x0c\n\r\t\x0b \\\"'"[i]], 1)),
        None => None,
    };
    let (bytes, taken) = decoded.unwrap_or((vec![b'\\'], 0));
    *rest = &rest[taken..];
    bytes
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
        let mut lines = text
            .lines()
            .map(str::trim_ascii)
            .filter(|line| !line.starts_with(['#', ';']));
        let mut in_service = false;
        while let Some(line) = lines.next() {
            let mut line = line.to_owned();
            while line.bytes().rev().take_while(|&b| b == b'\\').count() % 2 == 1 {
                line = format!(
                    "{} {}",
                    &line[..line.len() - 1],
                    lines.next().unwrap_or_default()
                );
            }
            if line.starts_with('[') {
                in_service = line == "[Service]";
            }
            match line
                .split_once('=')
                .filter(|_| in_service)
                .map(|(key, value)| (key.trim(), words(value)))
            {
                Some(("ExecStart", argv)) => {
                    unit.argv = Some(argv.iter().map(|word| word.replace("$$", "$")).collect())
                }
                Some(("Environment", pairs)) if pairs.is_empty() => unit.environment.clear(),
                Some(("Environment", pairs)) => {
                    let pairs = pairs.iter().filter_map(|pair| pair.split_once('='));
                    unit.environment
                        .extend(pairs.map(|(name, value)| (name.to_owned(), value.to_owned())));
                }
                Some(("UnsetEnvironment", names)) => unit.unset.extend(names),
                _ => {}
            }
        }
        unit
    }
}

/// Reads an environment file.
pub fn parse_environment(text: &str) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    let mut rest = text.trim_ascii_start();
    while !rest.is_empty() {
        let line = rest.split('\n').next().unwrap_or_default();
        let Some((name, _)) = line
            .split_once('=')
            .filter(|_| !line.starts_with(['#', ';']))
        else {
            rest = rest[line.len()..].trim_ascii_start();
            continue;
        };
        let mut chars = rest[name.len() + 1..]
            .trim_start_matches([' ', '\t'])
            .chars();
        let quote = chars
            .clone()
            .next()
            .filter(|c| matches!(c, '"' | '\''))
            .and_then(|_| chars.next());
        let mut value = String::new();
        while let Some(c) = chars.next().filter(|&c| c != quote.unwrap_or('\n')) {
            match (c, quote) {
                ('\\', Some('"') | None) => match chars.next() {
                    Some('\n') | None => {}
                    Some(next) if quote.is_none() || "\"\\`$".contains(next) => value.push(next),
                    Some(next) => value.extend(['\\', next]),
                },
                _ => value.push(c),
            }
        }
        variables.insert(
            name.trim().to_owned(),
            if quote.is_some() {
                value
            } else {
                value.trim_end().to_owned()
            },
        );
        rest = chars.as_str().trim_ascii_start();
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{AWKWARD, seeded};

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
