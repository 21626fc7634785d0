//! A host's `files`, resolved to one [`Upload`] for each file.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::diagnostic::Diagnostics;
use super::source::{is_glob, matching_files};
use super::tree::YamlNode;
use super::values::host_path;
use super::{Content, Upload, expand_home, file};
use crate::digest::Digest;
use crate::secret;

/// Expands each `src` once, however many hosts name it.
pub struct LocalFiles<'a> {
    directory: &'a Path,
    seen: BTreeMap<String, Result<Vec<UploadItem>, String>>,
    /// Every `data` so far.
    inline: BTreeSet<Arc<str>>,
}

impl<'a> LocalFiles<'a> {
    pub fn new(directory: &'a Path) -> Self {
        Self {
            directory,
            seen: BTreeMap::new(),
            inline: BTreeSet::new(),
        }
    }

    /// The one copy of an entry's `data`, which is remembered as a secret.
    fn share(&mut self, data: Arc<str>) -> Arc<str> {
        if let Some(known) = self.inline.get(&data) {
            return known.clone();
        }
        secret::remember(&data);
        self.inline.insert(data.clone());
        data
    }

    fn find(&mut self, src: &str) -> Result<Vec<UploadItem>, String> {
        self.seen
            .entry(src.to_owned())
            .or_insert_with(|| expand(self.directory, src))
            .clone()
    }
}

fn absolute(directory: &Path, path: &Path) -> Result<PathBuf, String> {
    std::path::absolute(Path::new(".").join(directory).join(path)).map_err(|e| e.to_string())
}

fn files_below(base: &Path, pattern: &Path) -> Result<Vec<PathBuf>, String> {
    let base = glob::Pattern::escape(&base.to_string_lossy());
    matching_files(&format!(
        "{}/{}",
        base.trim_end_matches('/'),
        pattern.display()
    ))
}

/// The files that a `src` stands for, be it a directory, one file or a glob.
fn expand(directory: &Path, src: &str) -> Result<Vec<UploadItem>, String> {
    let src = expand_home(src);
    let whole = absolute(directory, &src)?;
    let base;
    let paths;
    if whole.is_dir() {
        base = whole;
        paths = files_below(&base, Path::new("**"))?;
    } else if whole.exists() || !is_glob(&src.to_string_lossy()) {
        base = whole.parent().unwrap_or(&whole).to_owned();
        paths = vec![whole];
    } else {
        let fixed: PathBuf = src
            .iter()
            .take_while(|step| !is_glob(&step.to_string_lossy()))
            .collect();
        let pattern: PathBuf = src
            .iter()
            .skip_while(|step| !is_glob(&step.to_string_lossy()))
            .collect();
        base = absolute(directory, &fixed)?;
        paths = files_below(&base, &pattern)?;
    }
    if paths.is_empty() {
        return Err(format!("{} holds or matches no file", src.display()));
    }
    paths
        .into_iter()
        .map(|path| describe(path, &base))
        .collect()
}

fn describe(path: PathBuf, base: &Path) -> Result<UploadItem, String> {
    let metadata = path
        .metadata()
        .map_err(|e| format!("{} cannot be read: {e}", path.display()))?;
    let relative = path.strip_prefix(base).unwrap_or(&path);
    Ok(UploadItem {
        mode: Some(metadata.permissions().mode() & 0o777),
        name: relative.to_string_lossy().into_owned(),
        content: Content::Local(path),
    })
}

/// A bare 644 is decimal, and would give the owner no right to read. So is 400, which is 0620. A number
/// that could be read both ways is taken only where its decimal reading is a usual mode.
fn is_meant_as_octal(number: u32, node: &YamlNode) -> bool {
    const USUAL: [u32; 13] = [
        0o400, 0o440, 0o444, 0o500, 0o550, 0o555, 0o640, 0o644, 0o660, 0o664, 0o711, 0o755, 0o777,
    ];
    let owner_can_read = number & 0o400 != 0;
    let has_leading_zero = node.text().is_some_and(|text| text.starts_with('0'));
    let is_only_decimal = number.to_string().contains(['8', '9']);
    owner_can_read
        && (has_leading_zero || (number <= 0o777 && (is_only_decimal || USUAL.contains(&number))))
}

fn mode(raw: Option<&file::Mode>, node: &YamlNode, found: &mut Diagnostics) -> Option<u32> {
    let mode = match raw? {
        file::Mode::Digits(digits) => u32::from_str_radix(digits, 8).ok(),
        file::Mode::Number(number) if is_meant_as_octal(*number, node) => Some(*number),
        file::Mode::Number(_) => None,
    };
    if let Some(mode @ ..=0o7777) = mode {
        return Some(mode);
    }
    found.error(&node.place, "a mode is octal: write 0644 or \"644\"");
    None
}

/// A field that is present and not empty.
pub fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

fn sha256(raw: &file::Upload, node: &YamlNode, found: &mut Diagnostics) -> Option<Digest> {
    let digest = Digest::parse(given(&raw.sha256)?.trim());
    if digest.is_none() {
        found.error(
            &node.at("sha256").place,
            "`sha256` is 64 hexadecimal digits",
        );
    }
    digest
}

pub fn check_url(url: &str, node: &YamlNode, found: &mut Diagnostics) {
    secret::url(url);
    if !url.contains("://") || url.starts_with('-') || url.contains(char::is_control) {
        found.error(
            &node.place,
            "not a URL; write one like https://example.com/file",
        );
    }
}

/// One file of a `files` entry, before its destination is known.
#[derive(Clone)]
struct UploadItem {
    /// Its name below `dstDir`.
    name: String,
    content: Content,
    /// The mode that it has on this machine.
    mode: Option<u32>,
}

impl UploadItem {
    fn download(url: &str) -> Self {
        let path = url.split(['?', '#']).next().unwrap_or_default();
        let name = path.rsplit('/').next().unwrap_or_default();
        Self {
            name: name.to_owned(),
            content: Content::Url(url.to_owned()),
            mode: None,
        }
    }
}

fn payloads(
    raw: &file::Upload,
    node: &YamlNode,
    local: &mut LocalFiles,
    found: &mut Diagnostics,
) -> Vec<UploadItem> {
    let src_node = node.at("src");
    if given(&raw.data).is_some()
        && let Some(data) = node.at("data").shared_text()
    {
        if raw.src.is_some() {
            found.warn(&src_node.place, "an entry with `data` does not use `src`");
        }

        return vec![UploadItem {
            name: raw.name.clone().unwrap_or_default(),
            content: Content::Inline(local.share(data)),
            mode: None,
        }];
    }
    let Some(src) = given(&raw.src) else {
        found.error(&src_node.place, "a `files` entry needs `src` or `data`");
        return Vec::new();
    };
    sources(src, src_node, local, found)
}

/// What a path, a glob or a URL stands for.
pub fn contents(
    src: &str,
    node: &YamlNode,
    local: &mut LocalFiles,
    found: &mut Diagnostics,
) -> Vec<Content> {
    let payloads = sources(src, node, local, found);
    payloads
        .into_iter()
        .map(|payload| payload.content)
        .collect()
}

fn sources(
    src: &str,
    src_node: &YamlNode,
    local: &mut LocalFiles,
    found: &mut Diagnostics,
) -> Vec<UploadItem> {
    if src.contains("://") {
        check_url(src, src_node, found);
        return vec![UploadItem::download(src)];
    }
    local
        .find(src)
        .inspect_err(|problem| found.error(&src_node.place, problem))
        .unwrap_or_default()
}

fn destination(raw: &file::Upload, name: &str) -> Option<String> {
    match (given(&raw.dst), given(&raw.dst_dir)) {
        (Some(dst), Some(directory)) if !dst.starts_with('/') => Some(format!("{directory}/{dst}")),
        (Some(dst), _) => Some(dst.to_owned()),
        (None, Some(directory)) if !name.is_empty() => Some(format!("{directory}/{name}")),
        (None, _) => None,
    }
}

fn entry(
    raw: &file::Upload,
    node: &YamlNode,
    home: &str,
    local: &mut LocalFiles,
    found: &mut Diagnostics,
) -> Vec<Upload> {
    let file_mode = mode(raw.perm.as_ref(), node.at("perm"), found);
    let directory_mode = mode(raw.dir_perm.as_ref(), node.at("dirPerm"), found);
    let sha256 = sha256(raw, node, found);
    if !matches!(
        raw.delete_strategy.as_deref(),
        None | Some("orphan" | "delete")
    ) {
        found.error(
            &node.at("deleteStrategy").place,
            "`deleteStrategy` is `orphan` or `delete`",
        );
    }
    if given(&raw.dst).is_some_and(|dst| dst.ends_with('/')) {
        found.error(
            &node.at("dst").place,
            "`dst` names the file itself; for a directory, write `dstDir`",
        );
    }
    let payloads = payloads(raw, node, local, found);
    if payloads.len() > 1 && (given(&raw.dst).is_some() || sha256.is_some()) {
        found.error(
            &node.place,
            "`dst` and `sha256` describe one file, and `src` matches several",
        );
        return Vec::new();
    }
    let mut uploads = Vec::new();
    for payload in payloads {
        let Some(mut path) = destination(raw, &payload.name) else {
            found.error(
                &node.place,
                "a `files` entry needs `dst`, or `dstDir` and a file name",
            );
            break;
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
            content: payload.content,
            mode: file_mode.or(payload.mode),
            directory_mode,
            user: given(&raw.user).map(str::to_owned),
            group: given(&raw.group).map(str::to_owned),
            sha256: sha256.clone(),
            orphan: raw.delete_strategy.as_deref() == Some("orphan"),
            is_derived: false,
        });
    }
    uploads
}

pub fn build(
    raw: Vec<file::Upload>,
    list: &YamlNode,
    home: &str,
    local: &mut LocalFiles,
    found: &mut Diagnostics,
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
