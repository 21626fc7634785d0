//! The settings for one hop. OpenSSH itself reads ssh_config (`ssh -G`), as no library gets Match
//! and Include right; without an `ssh` program, the file's own settings are all there is.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::config::{Login, expand_home};
use crate::host::HostError;

pub struct Settings {
    /// The name as it was given, before `HostName`.
    alias: String,
    values: BTreeMap<String, Vec<String>>,
}

/// The file's settings as arguments of `ssh`, where they take precedence over ssh_config.
pub fn arguments(login: &Login, config_path: Option<&Path>) -> Vec<String> {
    let mut arguments: Vec<String> = Vec::new();
    arguments.extend(config_path.map(|path| format!("-F{}", path.display())));
    arguments.extend(login.user.iter().map(|user| format!("-l{user}")));
    arguments.extend(login.port.map(|port| format!("-p{port}")));
    arguments.extend(
        login
            .key_path
            .iter()
            .map(|path| format!("-oIdentityFile=\"{}\"", path.display())),
    );
    arguments.extend(
        login
            .options
            .iter()
            .map(|(key, value)| format!("-o{key}={value}")),
    );
    arguments
}

impl Settings {
    pub async fn query(arguments: &[String], login: &Login) -> Result<Self, HostError> {
        let mut ssh = tokio::process::Command::new("ssh");
        ssh.args(["-G", "-T"])
            .args(arguments)
            .args(["--", &login.address])
            .stdin(std::process::Stdio::null());
        let listing = match ssh.output().await {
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
        lines.extend(login.user.iter().map(|user| format!("user {user}")));
        lines.extend(login.port.map(|port| format!("port {port}")));
        lines.extend(
            login
                .options
                .iter()
                .map(|(key, value)| format!("{key} {value}")),
        );
        lines.push("userknownhostsfile ~/.ssh/known_hosts".to_owned());
        lines.push("globalknownhostsfile /etc/ssh/ssh_known_hosts".to_owned());
        lines.extend(
            ["rsa", "ecdsa", "ed25519"].map(|kind| format!("identityfile ~/.ssh/id_{kind}")),
        );
        lines.join("\n")
    }

    /// `root_by_default` is k0sctl's rule for a hop that the file names without a user.
    pub async fn resolve(login: &Login, root_by_default: bool) -> Result<Self, HostError> {
        let mut settings = Self::query(&arguments(login, None), login).await?;
        let own_name = std::env::var("USER")
            .or_else(|_| std::env::var("LOGNAME"))
            .ok();
        if root_by_default
            && login.user.is_none()
            && settings.user() != "root"
            && own_name.is_none_or(|own| own == settings.user())
        {
            // ssh prints the local user both when ssh_config names it and when it names none.
            let failed = |e: std::io::Error| {
                HostError::Settings(format!("cannot write a temporary file: {e}"))
            };
            let mut wrapper = tempfile::NamedTempFile::new().map_err(failed)?;
            wrapper
                .write_all(b"Include ~/.ssh/config /etc/ssh/ssh_config\nHost *\nUser root\n")
                .map_err(failed)?;
            let user = Self::query(&arguments(login, Some(wrapper.path())), login)
                .await?
                .user()
                .to_owned();
            settings.values.insert("user".to_owned(), vec![user]);
        }
        Ok(settings)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values
            .get(key)?
            .first()
            .map(String::as_str)
            .filter(|value| *value != "none")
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
        let tokens = [
            ("%h", self.hostname().to_owned()),
            ("%n", self.alias.clone()),
            ("%p", self.port().to_string()),
            ("%r", self.user().to_owned()),
            (
                "%d",
                std::env::home_dir()
                    .unwrap_or_default()
                    .display()
                    .to_string(),
            ),
            ("%u", std::env::var("USER").unwrap_or_default()),
        ];
        let fill = |part: &str| {
            tokens.iter().fold(part.to_owned(), |text, (token, value)| {
                text.replace(token, value)
            })
        };
        text.split("%%")
            .map(fill)
            .collect::<Vec<String>>()
            .join("%")
    }

    /// The files of a setting that is given once for each.
    pub fn files(&self, key: &str) -> Vec<PathBuf> {
        self.values
            .get(key)
            .into_iter()
            .flatten()
            .map(|path| expand_home(&self.expand(path)))
            .collect()
    }

    /// The files of a setting that lists them on one line.
    pub fn listed_files(&self, key: &str) -> Vec<PathBuf> {
        self.get(key)
            .into_iter()
            .flat_map(str::split_whitespace)
            .map(|path| expand_home(&self.expand(path)))
            .collect()
    }

    /// The last hop of `ProxyJump`, with those before it as its bastions.
    pub fn jump(&self) -> Option<Login> {
        self.get("proxyjump")?
            .split(',')
            .fold(None, |before: Option<Login>, hop| {
                let hop = hop.strip_prefix("ssh://").unwrap_or(hop);
                let (user, place) = hop
                    .rsplit_once('@')
                    .map_or((None, hop), |(user, place)| (Some(user.to_owned()), place));
                let with_port = place
                    .rsplit_once(':')
                    .filter(|(address, _)| !address.contains(':') || address.ends_with(']'));
                let (address, port) = with_port.map_or((place, None), |(address, port)| {
                    (address, port.parse().ok())
                });
                let address = address.trim_matches(['[', ']']).to_owned();
                Some(Login {
                    address,
                    user,
                    port,
                    bastion: before.map(Box::new),
                    ..Login::default()
                })
            })
    }
}
