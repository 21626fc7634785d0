//! Finds the files that `--config` names, and decodes them as people's editors save them.

use std::io::Read;
use std::path::{Path, PathBuf};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::Invalid;

const MAX_BYTES: u64 = 16 << 20;

/// One file's text, with its line ends as they were.
#[derive(Clone)]
pub struct SourceText {
    pub name: String,
    /// Absent for standard input.
    pub path: Option<PathBuf>,
    pub text: String,
    encoding: &'static Encoding,
    has_byte_order_mark: bool,
}

impl SourceText {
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
        let has_byte_order_mark = Encoding::for_bom(&bytes).is_some();
        Ok(Self {
            name,
            path,
            text,
            encoding,
            has_byte_order_mark,
        })
    }

    /// The text in the encoding that the file had.
    pub fn bytes(&self) -> Vec<u8> {
        let mark = if self.has_byte_order_mark {
            "\u{feff}"
        } else {
            ""
        };
        let text = format!("{mark}{}", self.text);
        if self.encoding == UTF_16BE {
            text.encode_utf16().flat_map(u16::to_be_bytes).collect()
        } else if self.encoding == UTF_16LE {
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else {
            text.into_bytes()
        }
    }

    /// The text with every kind of line end as a line feed.
    pub fn unix_text(&self) -> String {
        self.text.replace("\r\n", "\n").replace('\r', "\n")
    }

    /// The directory that relative `src` paths start from.
    pub fn directory(&self) -> &Path {
        self.path
            .as_deref()
            .and_then(Path::parent)
            .unwrap_or(Path::new(""))
    }
}

fn decode(bytes: &[u8]) -> Result<(String, &'static Encoding), String> {
    let (text, encoding, is_damaged) = UTF_8.decode(bytes);
    match text.split_once(['\u{fffd}', '\0']) {
        Some((before, _)) if is_damaged || text.contains('\0') => {
            let line = before.split('\n').count();
            Err(format!(
                "line {line} is not {}; save the file as UTF-8",
                encoding.name()
            ))
        }
        _ => Ok((text.into_owned(), encoding)),
    }
}

/// Reads what each `--config` names: a file, a directory, a glob, or `-` for standard input.
pub fn read_all(arguments: &[String]) -> Result<Vec<SourceText>, Invalid> {
    if arguments.is_empty() {
        let mut defaults = ["k0sctl.yaml", "k0sctl.yml"].into_iter().map(Path::new);
        let Some(path) = defaults.find(|path| path.exists()) else {
            let advice = "not found here; name a file with --config, or run `muster init`";
            return Err(Invalid::file("k0sctl.yaml", advice));
        };
        return Ok(vec![SourceText::read(path)?]);
    }
    let mut sources: Vec<SourceText> = Vec::new();
    for argument in arguments {
        if argument == "-" {
            sources.push(SourceText::from_reader(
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
                sources.push(SourceText::read(&path)?);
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
            let path = entry.map_err(|e| e.to_string())?;
            if path.is_file() {
                paths.push(path);
            }
        }
    }
    paths.sort();
    paths.dedup();
    Ok(paths)
}
