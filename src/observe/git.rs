//! The commit that the cluster's file comes from.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::timeout;

/// The run may be holding the lock meanwhile.
const PATIENCE: Duration = Duration::from_secs(10);

/// A directory's commit.
pub struct GitCommit {
    pub id: String,
    /// Whether a file that git tracks there has changed, or a YAML file is not tracked.
    pub is_dirty: bool,
}

fn is_change(entry: &str) -> bool {
    match entry.chars().next() {
        Some('#') | None => false,
        Some('?') => entry.ends_with(".yaml") || entry.ends_with(".yml"),
        Some(_) => true,
    }
}

fn parse(status: &str) -> Option<GitCommit> {
    let mut entries = status.split('\0');
    let id = entries.find_map(|entry| entry.strip_prefix("# branch.oid "))?;
    (id != "(initial)").then(|| GitCommit {
        id: id.to_owned(),
        is_dirty: entries.any(is_change),
    })
}

/// `None` outside a repository, without git, or if git is too slow.
pub async fn commit(directory: &Path) -> Option<GitCommit> {
    let mut git = Command::new("git");
    git.arg("-C").arg(directory).stdin(Stdio::null());
    git.args("--no-optional-locks status --porcelain=v2 --branch -z -uall .".split(' '));
    let output = timeout(PATIENCE, git.kill_on_drop(true).output()).await;
    parse(&String::from_utf8_lossy(&output.ok()?.ok()?.stdout))
}
