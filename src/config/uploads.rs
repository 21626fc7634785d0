//! A host's `files`, resolved to one [`Upload`] for each file.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::diagnostic::Findings;
use super::host::host_path;
use super::source::{is_glob, matching_files};
use super::tree::Node;
use super::{Content, Upload, expand_home, file};
use crate::digest::Digest;
use crate::secret;

#[derive(Clone)]
struct LocalFile {
    path: PathBuf,
    /// Its path below `dstDir`.
    relative: String,
    mode: u32,
}

/// Expands each `src` once, however many hosts name it.
pub struct LocalFiles<'a> {
    directory: &'a Path,
    seen: BTreeMap<String, Result<Vec<LocalFile>, String>>,
}

impl<'a> LocalFiles<'a> {
    pub fn new(directory: &'a Path) -> Self {
        Self {
            directory,
            seen: BTreeMap::new(),
        }
    }

    fn find(&mut self, src: &str) -> Result<Vec<LocalFile>, String> {
        self.seen
            .entry(src.to_owned())
            .or_insert_with(|| expand(self.directory, src))
            .clone()
    }
}

fn expand(directory: &Path, src: &str) -> Result<Vec<LocalFile>, String> {
    let absolute = |path: &Path| {
        std::path::absolute(Path::new(".").join(directory).join(path)).map_err(|e| e.to_string())
    };
    let src = expand_home(src);
    let whole = absolute(&src)?;
    let (base, pattern) = if whole.is_dir() {
        (whole.clone(), Some("**".into()))
    } else if whole.exists() || !is_glob(&src.to_string_lossy()) {
        (whole.parent().unwrap_or(&whole).to_owned(), None)
    } else {
        let fixed = src
            .iter()
            .take_while(|step| !is_glob(&step.to_string_lossy()))
            .count();
        (
            absolute(&src.iter().take(fixed).collect::<PathBuf>())?,
            Some(src.iter().skip(fixed).collect::<PathBuf>()),
        )
    };
    let paths = match pattern {
        Some(pattern) => {
            let base = glob::Pattern::escape(&base.to_string_lossy());
            matching_files(&format!(
                "{}/{}",
                base.trim_end_matches('/'),
                pattern.display()
            ))?
        }
        None => vec![whole],
    };
    if paths.is_empty() {
        return Err(format!("{} holds or matches no file", src.display()));
    }
    let describe = |path: PathBuf| {
        let metadata = path
            .metadata()
            .map_err(|e| format!("{} cannot be read: {e}", path.display()))?;
        let relative = path
            .strip_prefix(&base)
            .unwrap_or(&path)
            .to_string_lossy()
            .into_owned();
        Ok(LocalFile {
            mode: metadata.permissions().mode() & 0o777,
            relative,
            path,
        })
    };
    paths.into_iter().map(describe).collect()
}

fn mode(raw: Option<&file::Mode>, node: &Node, found: &mut Findings) -> Option<u32> {
    let mode = match raw? {
        file::Mode::Digits(digits) => u32::from_str_radix(digits, 8).ok(),
        // A bare 644 is decimal, and would give the owner no right to read.
        file::Mode::Number(number) => Some(*number).filter(|n| {
            n & 0o400 != 0 && (*n <= 0o777 || node.text().is_some_and(|t| t.starts_with('0')))
        }),
    };
    let mode = mode.filter(|mode| *mode <= 0o7777);
    if mode.is_none() {
        found.error(&node.place, "a mode is octal: write 0644 or \"644\"");
    }
    mode
}

pub fn check_url(url: &str, node: &Node, found: &mut Findings) {
    secret::url(url);
    if !url.contains("://") || url.starts_with('-') || url.contains(char::is_control) {
        found.error(
            &node.place,
            "not a URL; write one like https://example.com/file",
        );
    }
}

/// Each file of an entry: its name below `dstDir`, its content, and its own mode.
fn contents(
    raw: &file::Upload,
    node: &Node,
    local: &mut LocalFiles,
    found: &mut Findings,
) -> Vec<(String, Content, Option<u32>)> {
    let problem = match (
        raw.src.as_deref().filter(|src| !src.is_empty()),
        raw.data.as_deref().filter(|data| !data.is_empty()),
    ) {
        (Some(url), None) if url.contains("://") => {
            check_url(url, node.at("src"), found);
            let name = url
                .split(['?', '#'])
                .next()
                .and_then(|path| path.rsplit('/').next())
                .unwrap_or_default();
            return vec![(name.to_owned(), Content::Url(url.to_owned()), None)];
        }
        (Some(src), None) => match local.find(src) {
            Ok(files) => {
                return files
                    .into_iter()
                    .map(|f| (f.relative, Content::Local(f.path), Some(f.mode)))
                    .collect();
            }
            Err(problem) => problem,
        },
        (_, Some(data)) => {
            if raw.src.is_some() {
                found.warn(
                    &node.at("src").place,
                    "an entry with `data` does not use `src`",
                );
            }
            secret::remember(data);
            return vec![(
                raw.name.clone().unwrap_or_default(),
                Content::Inline(data.into()),
                None,
            )];
        }
        (None, None) => "a `files` entry needs `src` or `data`".to_owned(),
    };
    found.error(&node.at("src").place, problem);
    Vec::new()
}

fn entry(
    raw: &file::Upload,
    node: &Node,
    home: &str,
    local: &mut LocalFiles,
    found: &mut Findings,
) -> Vec<Upload> {
    let given = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
    let file_mode = mode(raw.perm.as_ref(), node.at("perm"), found);
    let directory_mode = mode(raw.dir_perm.as_ref(), node.at("dirPerm"), found);
    let sha256 = given(&raw.sha256).and_then(|text| {
        let digest = Digest::parse(text.trim());
        if digest.is_none() {
            found.error(
                &node.at("sha256").place,
                "`sha256` is 64 hexadecimal digits",
            );
        }
        digest
    });
    if !matches!(
        raw.delete_strategy.as_deref(),
        None | Some("orphan" | "delete")
    ) {
        found.error(
            &node.at("deleteStrategy").place,
            "`deleteStrategy` is `orphan` or `delete`",
        );
    }
    let contents = contents(raw, node, local, found);
    if contents.len() > 1 && (given(&raw.dst).is_some() || sha256.is_some()) {
        found.error(
            &node.place,
            "`dst` and `sha256` describe one file, and `src` matches several",
        );
        return Vec::new();
    }
    let mut uploads = Vec::new();
    for (name, content, own_mode) in contents {
        let mut path = match (given(&raw.dst), given(&raw.dst_dir)) {
            (Some(dst), Some(directory)) if !dst.starts_with('/') => format!("{directory}/{dst}"),
            (Some(dst), _) => dst,
            (None, Some(directory)) if !name.is_empty() => format!("{directory}/{name}"),
            (None, _) => {
                found.error(
                    &node.place,
                    "a `files` entry needs `dst`, or `dstDir` and a file name",
                );
                break;
            }
        };
        if !path.starts_with('/') {
            found.warn(
                &node.place,
                format!("a relative destination is taken to be under {home}; give the whole path"),
            );
            path = format!("{home}/{}", path.trim_start_matches("~/"));
        }
        uploads.push(Upload {
            path: host_path(&path, "the destination", node, found),
            content,
            mode: file_mode.or(own_mode),
            directory_mode,
            user: given(&raw.user),
            group: given(&raw.group),
            sha256: sha256.clone(),
            orphan: raw.delete_strategy.as_deref() == Some("orphan"),
        });
    }
    uploads
}

pub fn build(
    raw: Vec<file::Upload>,
    list: &Node,
    home: &str,
    local: &mut LocalFiles,
    found: &mut Findings,
) -> Vec<Upload> {
    let mut uploads = Vec::new();
    let mut taken = BTreeSet::new();
    // The last entry for a path wins, as when each overwrites the one before.
    for (i, raw) in raw.iter().enumerate().rev() {
        for upload in entry(raw, list.item(i), home, local, found) {
            if taken.insert(upload.path.clone()) {
                uploads.push(upload);
            } else {
                found.warn(
                    &list.item(i).place,
                    format!("a later entry also writes {}, and wins", upload.path),
                );
            }
        }
    }
    uploads.sort_by(|a, b| a.path.cmp(&b.path));
    uploads
}
