//! Everything that muster does on a host. Each operation has a script in `templates/scripts`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use crate::config::Environment;
use crate::digest::Digest;

/// Where k0s is on a host, or is to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub service: &'static str,
    /// Absent for the distribution's usual place.
    pub binary: Option<String>,
    pub data_dir: String,
    pub kubelet_dir: String,
    pub config: String,
    pub token: String,
}

/// A file that is to be replaced, and its two hidden neighbours. They share its file system, so
/// swapping and undoing are renames, which work on a full disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Slot {
    pub path: String,
    pub staged: String,
    pub previous: String,
}

impl Slot {
    pub fn new(path: &str) -> Self {
        let directory = path.rsplit_once('/').map_or("", |(directory, _)| directory);
        // k0s watches these two: any new file, hidden or not, is imported or restarts containerd.
        let directory = ["/images", "/containerd.d"]
            .iter()
            .find_map(|name| directory.strip_suffix(name))
            .unwrap_or(directory);
        let name =
            |stage: &str| format!("{directory}/.muster-{stage}.{}", Digest::of(path).short());
        Self {
            path: path.to_owned(),
            staged: name("new"),
            previous: name("old"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub mode: u32,
    /// As `chown` takes it; empty to leave root.
    pub owner: String,
    /// For a directory that has to be made.
    pub directory_mode: u32,
}

#[derive(Clone, Debug)]
pub enum Payload {
    Text(Arc<str>),
    Local {
        path: PathBuf,
        sent: Arc<AtomicU64>,
    },
    Url {
        url: String,
        environment: Environment,
    },
}

/// A file to put beside its destination.
#[derive(Clone, Debug)]
pub struct Staging {
    pub slot: Slot,
    pub access: Access,
    pub payload: Payload,
    pub expected: Option<Digest>,
    /// Kept with the file's digest: where it came from, or for k0s its version.
    pub tag: String,
}

impl Staging {
    /// Whether it travels inside the script, with others.
    pub fn is_small(&self) -> bool {
        matches!(&self.payload, Payload::Text(text) if text.len() <= 32 << 10 && !text.contains('\0'))
    }
}

#[derive(Clone, Debug)]
pub enum Change {
    Put(Slot),
    Remove(Slot),
    Access(String, Access),
}

/// The digest of a large file, to be kept on the host until the file changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Memo {
    pub identity: String,
    pub digest: Digest,
    pub tag: String,
}

#[derive(Clone, Debug)]
pub struct Swap {
    pub changes: Vec<Change>,
    pub memos: Vec<Memo>,
    pub users: Vec<String>,
    pub purpose: Purpose,
}

#[derive(Clone, Debug)]
pub enum Purpose {
    /// The process `instance` already has `revision`, which is noted for it.
    Write { instance: String, revision: String },
    /// Opens a turn. Unless it is confirmed within `undo_after`, the host undoes it.
    Turn {
        id: String,
        undo_after: Option<Duration>,
    },
}

/// Directories that a mistaken `dataDir` may name, and whose deletion would destroy the host.
pub const VITAL: [&str; 19] = [
    "/",
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/home",
    "/lib",
    "/mnt",
    "/opt",
    "/proc",
    "/root",
    "/run",
    "/srv",
    "/sys",
    "/usr",
    "/usr/local",
    "/var",
    "/var/lib",
    "/var/log",
];

/// What a reset deletes, and what it spares.
#[derive(Clone, Debug, Default)]
pub struct Wipe {
    pub files: Vec<String>,
    pub users: Vec<String>,
    pub keep: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Op {
    /// All the facts, with those of the named files. Changes nothing.
    Observe {
        site: Site,
        files: Vec<String>,
    },
    /// The state of the service and its components, and on request their recent exits. Changes nothing.
    Pulse {
        site: Site,
        exits: bool,
    },
    Journal {
        site: Site,
    },
    /// The text of files. Changes nothing.
    Read(Vec<String>),
    /// The text at a URL, fetched on the host; empty if the server has none.
    Fetch {
        url: String,
        environment: Environment,
    },
    /// Stages small files together, or one large one.
    Stage(Vec<Staging>),
    /// Asks a k0s binary for its version, its help and its opinion of a k0s.yaml.
    Vet {
        binary: String,
        command: &'static str,
        config: Option<String>,
        feature_gates: Option<String>,
    },
    Swap {
        site: Site,
        swap: Swap,
    },
    /// Restarts the service, or the host, once in the turn `id`.
    Restart {
        site: Site,
        id: String,
        reboot: bool,
    },
    /// Ends the turn `id`. Prints `undone` if its files were put back, now or by the timer.
    Settle {
        id: String,
        keep: bool,
    },
    CreateToken {
        site: Site,
        controller: bool,
        expiry: Duration,
    },
    /// Removes staged files, and with `tokens` invalidates those that were made here.
    Tidy {
        site: Site,
        tokens: bool,
    },
    /// Runs as the user who logged in, not as root.
    Hook {
        command: String,
        environment: Environment,
    },
    /// Streams an archive into a local file, or without one leaves it on the host and prints where.
    Backup {
        site: Site,
        into: Option<PathBuf>,
    },
    Restore {
        site: Site,
        archive: String,
    },
    Kubectl {
        site: Site,
        arguments: Vec<String>,
    },
    /// Prints a line for each thing that was kept, and for each that should be gone and is not.
    Reset {
        site: Site,
        wipe: Wipe,
    },
}

impl Op {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Observe { .. } => "reading the host's state",
            Self::Pulse { .. } => "reading the service's state",
            Self::Journal { .. } => "reading the journal",
            Self::Read(_) => "reading files",
            Self::Fetch { .. } => "downloading",
            Self::Stage(_) => "staging files",
            Self::Vet { .. } => "running k0s's checks",
            Self::Swap { .. } => "swapping files",
            Self::Restart { .. } => "restarting",
            Self::Settle { keep: true, .. } => "confirming the change",
            Self::Settle { keep: false, .. } => "undoing the change",
            Self::CreateToken { .. } => "creating a join token",
            Self::Tidy { .. } => "tidying up",
            Self::Hook { .. } => "the hook",
            Self::Backup { .. } => "k0s backup",
            Self::Restore { .. } => "k0s restore",
            Self::Kubectl { .. } => "k0s kubectl",
            Self::Reset { .. } => "resetting",
        }
    }

    pub fn is_repeatable(&self) -> bool {
        !matches!(self, Self::Hook { .. } | Self::Restore { .. })
    }

    /// How long the operation may take. A dead link is noticed much sooner, by keep-alives.
    pub fn deadline(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Pulse { .. } | Self::Journal { .. } | Self::Read(_) => 20,
            Self::Observe { .. }
            | Self::Fetch { .. }
            | Self::Vet { .. }
            | Self::Kubectl { .. }
            | Self::Tidy { .. } => 180,
            // systemd gives a service 90 s to stop, and k0s waits two minutes for its API.
            Self::Swap { .. }
            | Self::Restart { .. }
            | Self::Settle { .. }
            | Self::CreateToken { .. } => 300,
            Self::Hook { .. } | Self::Backup { .. } | Self::Restore { .. } | Self::Reset { .. } => {
                3600
            }
            Self::Stage(_) => 4 * 3600,
        })
    }
}

/// The named parts of what a script printed. The first line is the boundary, which is random, so
/// no file that is printed can pass for a part of its own.
pub struct Sections<'a>(Vec<(&'a str, &'a [u8])>);

impl<'a> Sections<'a> {
    pub fn parse(output: &'a [u8]) -> Self {
        let mut lines = output.split_inclusive(|&b| b == b'\n');
        let first = lines.next().unwrap_or_default();
        let boundary = first.trim_ascii_end();
        let mut sections: Vec<(&str, &[u8])> = Vec::new();
        let (mut start, mut at) = (first.len(), first.len());
        for line in lines {
            at += line.len();
            if let Some(name) = line.strip_prefix(boundary).filter(|_| !boundary.is_empty()) {
                if let Some((_, body)) = sections.last_mut() {
                    // The newline before a boundary belongs to the boundary.
                    *body = &output[start..(at - line.len()).saturating_sub(1).max(start)];
                }
                sections.push((
                    std::str::from_utf8(name)
                        .unwrap_or_default()
                        .trim_start()
                        .trim_end_matches('\n'),
                    &[],
                ));
                start = at;
            }
        }
        if let Some((_, body)) = sections.last_mut() {
            *body = &output[start..];
        }
        Self(sections)
    }

    pub fn bytes(&self, name: &str) -> Option<&'a [u8]> {
        self.0
            .iter()
            .find(|(key, _)| *key == name)
            .map(|(_, body)| *body)
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.bytes(name)
            .map(|body| String::from_utf8_lossy(body).into_owned())
    }

    /// A section's text without the space around it; empty if there is none.
    pub fn trimmed(&self, name: &str) -> String {
        self.text(name).unwrap_or_default().trim().to_owned()
    }

    /// Every section named `<kind> <something>`, by that something.
    pub fn each(&self, kind: &'a str) -> impl Iterator<Item = (&'a str, String)> {
        let named = self.0.iter().filter_map(move |(key, body)| {
            Some((key.strip_prefix(kind)?.strip_prefix(' ')?, body))
        });
        named.map(|(name, body)| (name, String::from_utf8_lossy(body).into_owned()))
    }
}
