//! The settings for one hop. OpenSSH itself reads ssh_config (`ssh -G`), as no library gets Match
//! and Include right; without an `ssh` program, the file's own settings are all there is.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;
use tokio::time::timeout;

use crate::config::{Login, expand_home};
use crate::host::HostError;

/// How long `ssh` may take to read its settings or to log in. A `Match exec` or a proxy may be
/// waiting for the operator to sign on.
pub const PATIENCE: Duration = Duration::from_secs(180);

pub fn too_slow(what: &str) -> HostError {
    let after = crate::text::duration(PATIENCE);
    HostError::Unreachable(format!("{what} did not finish in {after}"))
}

/// The ssh_config settings in force for one hop, by lower-case name.
pub struct SshSettings {
    /// The name as it was given, before `HostName`.
    alias: String,
    values: BTreeMap<String, Vec<String>>,
}

/// Where a hop is named, which decides who logs in when nothing names a user.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NamedIn {
    /// root, by k0sctl's rule.
    ClusterFile,
    /// The local user, by ssh's rule.
    ProxyJump,
}

/// The file's settings as arguments of `ssh`, where they take precedence over ssh_config.
pub fn arguments(login: &Login, config_path: Option<&Path>) -> Vec<String> {
    let mut arguments: Vec<String> = Vec::new();
    if let Some(path) = config_path {
        arguments.push(format!("-F{}", path.display()));
    }
    if let Some(user) = &login.user {
        arguments.push(format!("-l{user}"));
    }
    if let Some(port) = login.port {
        arguments.push(format!("-p{port}"));
    }
    if let Some(path) = &login.key_path {
        arguments.push(format!("-oIdentityFile=\"{}\"", path.display()));
    }
    for (key, value) in &login.options {
        arguments.push(format!("-o{key}={value}"));
    }
    arguments
}

/// An ssh_config that reads the usual ones, and falls back on root where they name no user.
fn config_defaulting_to_root() -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(b"Include ~/.ssh/config /etc/ssh/ssh_config\nHost *\nUser root\n")?;
    Ok(file)
}

/// One `[ssh://][user@]address[:port]` of a `ProxyJump`.
fn parse_hop(hop: &str) -> Login {
    let mut login = Login::default();
    let mut rest = hop.strip_prefix("ssh://").unwrap_or(hop);
    if let Some((user, place)) = rest.rsplit_once('@') {
        login.user = Some(user.to_owned());
        rest = place;
    }
    if let Some((address, port)) = rest.rsplit_once(':')
        && (!address.contains(':') || address.ends_with(']'))
    {
        login.port = port.parse().ok();
        rest = address;
    }
    login.address = rest.trim_matches(['[', ']']).to_owned();
    login
}

impl SshSettings {
    pub async fn query(arguments: &[String], login: &Login) -> Result<Self, HostError> {
        let mut ssh = tokio::process::Command::new("ssh");
        ssh.args(["-G", "-T"])
            .args(arguments)
            .args(["--", &login.address])
            .stdin(std::process::Stdio::null())
            .kill_on_drop(true);
        let output = timeout(PATIENCE, ssh.output()).await;
        let listing = match output.map_err(|_| too_slow("ssh -G"))? {
            Ok(output) if output.status.success() => {
                String::from_utf8_lossy(&output.stdout).into_owned()
            }
            Ok(output) => {
                return Err(HostError::Settings(
                    String::from_utf8_lossy(&output.stderr).trim().to_owned(),
                ));
            }
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Self::without_ssh(login),
            Err(error) => return Err(HostError::Settings(format!("cannot run ssh -G: {error}"))),
        };
        let mut values: BTreeMap<String, Vec<String>> = BTreeMap::new();
        for (key, value) in listing.lines().filter_map(|line| line.split_once(' ')) {
            values
                .entry(key.to_owned())
                .or_default()
                .push(value.to_owned());
        }
        Ok(Self {
            alias: login.address.clone(),
            values,
        })
    }

    fn without_ssh(login: &Login) -> String {
        let mut lines: Vec<String> = Vec::new();
        if let Some(user) = &login.user {
            lines.push(format!("user {user}"));
        }
        if let Some(port) = login.port {
            lines.push(format!("port {port}"));
        }
        for (key, value) in &login.options {
            lines.push(format!("{key} {value}"));
        }
        lines.push("userknownhostsfile ~/.ssh/known_hosts".to_owned());
        lines.push("globalknownhostsfile /etc/ssh/ssh_known_hosts".to_owned());
        for kind in ["rsa", "ecdsa", "ed25519"] {
            lines.push(format!("identityfile ~/.ssh/id_{kind}"));
        }
        lines.join("\n")
    }

    pub async fn resolve(login: &Login, named_in: NamedIn) -> Result<Self, HostError> {
        let mut settings = Self::query(&arguments(login, None), login).await?;
        if named_in == NamedIn::ClusterFile
            && login.user.is_none()
            && settings.user_may_be_implied()
        {
            let config = config_defaulting_to_root().map_err(|error| {
                HostError::Settings(format!("cannot write a temporary file: {error}"))
            })?;
            let with_root = Self::query(&arguments(login, Some(config.path())), login).await?;
            let user = with_root.user().to_owned();
            settings.values.insert("user".to_owned(), vec![user]);
        }
        Ok(settings)
    }

    /// ssh prints the local user both when ssh_config names it and when it names none.
    fn user_may_be_implied(&self) -> bool {
        if self.user() == "root" {
            return false;
        }
        match std::env::var("USER").or_else(|_| std::env::var("LOGNAME")) {
            Ok(local_user) => local_user == self.user(),
            Err(_) => true,
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        match self.values.get(key)?.first()?.as_str() {
            "none" => None,
            value => Some(value),
        }
    }

    pub fn is_on(&self, key: &str) -> bool {
        matches!(self.get(key), Some("yes" | "true"))
    }

    pub fn hostname(&self) -> &str {
        self.get("hostname").unwrap_or(&self.alias)
    }

    pub fn port(&self) -> u16 {
        self.get("port")
            .and_then(|port| port.parse().ok())
            .unwrap_or(22)
    }

    pub fn user(&self) -> &str {
        self.get("user").unwrap_or("root")
    }

    /// Fills in ssh_config's `%` tokens.
    pub fn expand(&self, text: &str) -> String {
        let home = std::env::home_dir().unwrap_or_default();
        let tokens = [
            ("%h", self.hostname().to_owned()),
            ("%n", self.alias.clone()),
            ("%p", self.port().to_string()),
            ("%r", self.user().to_owned()),
            ("%d", home.display().to_string()),
            ("%u", std::env::var("USER").unwrap_or_default()),
        ];
        let mut parts = Vec::new();
        for part in text.split("%%") {
            let mut part = part.to_owned();
            for (token, value) in &tokens {
                part = part.replace(token, value);
            }
            parts.push(part);
        }
        parts.join("%")
    }

    fn expand_path(&self, path: &str) -> PathBuf {
        expand_home(&self.expand(path))
    }

    /// The files of a setting that is given once for each.
    pub fn files(&self, key: &str) -> Vec<PathBuf> {
        let Some(paths) = self.values.get(key) else {
            return Vec::new();
        };
        paths.iter().map(|path| self.expand_path(path)).collect()
    }

    /// The files of a setting that lists them on one line.
    pub fn listed_files(&self, key: &str) -> Vec<PathBuf> {
        let paths = self.get(key).unwrap_or_default().split_whitespace();
        paths.map(|path| self.expand_path(path)).collect()
    }

    /// The last hop of `ProxyJump`, with those before it as its bastions.
    pub fn jump(&self) -> Option<Login> {
        let mut last: Option<Login> = None;
        for hop in self.get("proxyjump")?.split(',') {
            let mut login = parse_hop(hop);
            login.bastion = last.map(Box::new);
            last = Some(login);
        }
        last
    }
}
