//! Finds the files that `--config` names, and decodes them as people's editors save them.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::Invalid;

const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    Utf8 { mark: bool },
    Utf16 { mark: bool, big_endian: bool },
}

/// One file's text, with its line ends as they were.
#[derive(Clone)]
pub struct Source {
    pub name: String,
    /// Absent for standard input.
    pub path: Option<PathBuf>,
    pub text: String,
    pub encoding: Encoding,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self, Invalid> {
        let name = path.display().to_string();
        let file = std::fs::File::open(path)
            .map_err(|e| Invalid::file(&name, format!("cannot be read: {e}")))?;
        Self::from_reader(name, Some(path.to_owned()), file)
    }

    pub fn from_reader(
        name: String,
        path: Option<PathBuf>,
        reader: impl Read,
    ) -> Result<Self, Invalid> {
        let mut bytes = Vec::new();
        let read = reader.take(MAX_BYTES + 1).read_to_end(&mut bytes);
        if read.map_err(|e| Invalid::file(&name, format!("cannot be read: {e}")))? as u64
            > MAX_BYTES
        {
            return Err(Invalid::file(&name, "is larger than the limit of 16 MiB"));
        }
        let (text, encoding) = decode(&bytes).map_err(|message| Invalid::file(&name, message))?;
        Ok(Self {
            name,
            path,
            text,
            encoding,
        })
    }

    /// The text in the encoding that the file had.
    pub fn bytes(&self) -> Vec<u8> {
        let (Encoding::Utf8 { mark } | Encoding::Utf16 { mark, .. }) = self.encoding;
        let text = format!("{}{}", if mark { "\u{feff}" } else { "" }, self.text);
        match self.encoding {
            Encoding::Utf8 { .. } => text.into_bytes(),
            Encoding::Utf16 {
                big_endian: true, ..
            } => text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            Encoding::Utf16 { .. } => text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        }
    }

    /// The directory that relative `src` paths start from.
    pub fn directory(&self) -> &Path {
        self.path
            .as_deref()
            .and_then(Path::parent)
            .unwrap_or(Path::new(""))
    }
}

fn decode(bytes: &[u8]) -> Result<(String, Encoding), String> {
    let big_endian = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => {
            return Err("is UTF-32; save it as UTF-8".to_owned());
        }
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => Some(false),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => Some(true),
        _ => None,
    };
    let text = match big_endian {
        Some(big_endian) => {
            let unit = if big_endian {
                u16::from_be_bytes
            } else {
                u16::from_le_bytes
            };
            let (pairs, odd) = bytes.as_chunks::<2>();
            let units: Vec<u16> = pairs.iter().copied().map(unit).collect();
            String::from_utf16(&units)
                .ok()
                .filter(|_| odd.is_empty())
                .ok_or("is damaged UTF-16; save it as UTF-8")?
        }
        None => String::from_utf8(bytes.to_vec()).map_err(|e| {
            let line = bytes[..e.utf8_error().valid_up_to()]
                .iter()
                .filter(|&&b| b == b'\n')
                .count()
                + 1;
            format!("line {line} is not UTF-8; save the file as UTF-8")
        })?,
    };
    let mark = text.starts_with('\u{feff}');
    let encoding = big_endian.map_or(Encoding::Utf8 { mark }, |big_endian| Encoding::Utf16 {
        mark,
        big_endian,
    });
    Ok((text.trim_start_matches('\u{feff}').to_owned(), encoding))
}

/// Reads what each `--config` names: a file, a directory, a glob, or `-` for standard input.
pub fn read_all(arguments: &[String]) -> Result<Vec<Source>, Invalid> {
    let default = ["k0sctl.yaml", "k0sctl.yml"]
        .into_iter()
        .find(|name| Path::new(name).exists());
    if arguments.is_empty() {
        let missing = || {
            Invalid::file(
                "k0sctl.yaml",
                "not found here; name a file with --config, or run `muster init`",
            )
        };
        return Ok(vec![Source::read(Path::new(default.ok_or_else(missing)?))?]);
    }
    let mut sources: Vec<Source> = Vec::new();
    for argument in arguments {
        if argument == "-" {
            sources.push(Source::from_reader(
                "<stdin>".to_owned(),
                None,
                std::io::stdin(),
            )?);
            continue;
        }
        for path in expand(argument)? {
            if !sources
                .iter()
                .any(|source| source.path.as_ref() == Some(&path))
            {
                sources.push(Source::read(&path)?);
            }
        }
    }
    Ok(sources)
}

fn expand(argument: &str) -> Result<Vec<PathBuf>, Invalid> {
    let path = Path::new(argument);
    let pattern = if path.is_dir() {
        format!(
            "{}/**/*.{{yaml,yml}}",
            glob::Pattern::escape(argument.trim_end_matches('/'))
        )
    } else if !path.exists() && is_glob(argument) {
        argument.to_owned()
    } else {
        return Ok(vec![path.to_owned()]);
    };
    match matching_files(&pattern) {
        Ok(paths) if paths.is_empty() => {
            Err(Invalid::file(argument, "holds or matches no YAML file"))
        }
        found => found.map_err(|message| Invalid::file(argument, message)),
    }
}

pub(super) fn is_glob(text: &str) -> bool {
    text.contains(['*', '?', '[', '{'])
}

/// The files that a glob matches, sorted. It may use `**` and `{a,b}`.
pub(super) fn matching_files(pattern: &str) -> Result<Vec<PathBuf>, String> {
    let mut paths = Vec::new();
    if let Some((head, (choices, tail))) = pattern
        .split_once('{')
        .and_then(|(h, t)| Some((h, t.split_once('}')?)))
    {
        for choice in choices.split(',') {
            paths.extend(matching_files(&format!("{head}{choice}{tail}"))?);
        }
    } else {
        // A final `**` means every file below; the crate would give only directories.
        let pattern = if pattern.ends_with("**") {
            format!("{pattern}/*")
        } else {
            pattern.to_owned()
        };
        for entry in glob::glob(&pattern).map_err(|e| format!("is not a valid glob: {}", e.msg))? {
            paths.extend(Some(entry.map_err(|e| e.to_string())?).filter(|path| path.is_file()));
        }
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}
