//! How a host is reached: its `ssh`, `openSSH` or `localhost` section, as a [`Connection`].

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use serde_json::Value;

use super::diagnostic::Diagnostics;
use super::tree::YamlNode;
use super::{Connection, Login, expand_home, file};

pub fn build(raw: &mut file::Host, node: &YamlNode, found: &mut Diagnostics) -> Option<Connection> {
    if raw.win_rm.is_some() || raw.os.as_deref() == Some("windows") {
        found.error(
            &node.at("winRM").place,
            "Windows and WinRM are not supported; muster manages Linux hosts with systemd",
        );
        return None;
    }
    let local = match &raw.localhost {
        Some(file::Localhost::Short(enabled)) => *enabled,
        Some(file::Localhost::Long(switch)) => switch.enabled.unwrap_or(true),
        None => false,
    };
    match (raw.ssh.take(), raw.open_ssh.take(), local) {
        (Some(ssh), None, false) => login(ssh, node.at("ssh"), found).map(Connection::Ssh),
        (None, Some(open), false) => open_ssh(open, node.at("openSSH"), found),
        (None, None, true) => Some(Connection::Local),
        _ => {
            found.error(
                &node.place,
                "a host needs exactly one of `ssh`, `openSSH` and `localhost`",
            );
            None
        }
    }
}

fn open_ssh(raw: file::OpenSsh, node: &YamlNode, found: &mut Diagnostics) -> Option<Connection> {
    let ssh = file::Ssh {
        address: raw.address,
        user: raw.user,
        port: raw.port,
        key_path: raw.key_path,
        options: raw.options,
        ..file::Ssh::default()
    };
    Some(Connection::OpenSsh {
        login: login(ssh, node, found)?,
        config_path: raw.config_path.as_deref().map(expand_home),
        multiplex: raw.disable_multiplexing != Some(true),
    })
}

/// Names end up in a `ProxyCommand` and on ssh's command line, so they may not look like shell
/// syntax or an option.
fn is_name(text: &str, extra: &str) -> bool {
    let plain = text
        .chars()
        .all(|c| c.is_alphanumeric() || "._-".contains(c) || extra.contains(c));
    plain && !text.starts_with(['-', '.'])
}

fn login(raw: file::Ssh, node: &YamlNode, found: &mut Diagnostics) -> Option<Login> {
    let address = raw.address.unwrap_or_default();
    let address = address.trim().trim_matches(['[', ']']).to_owned();
    if address.is_empty() {
        found.error(&node.at("address").place, "`address` is missing");
        return None;
    }
    if !is_name(&address, ":%") || address.matches(':').count() == 1 {
        let message = "`address` is a host name or an IP address alone; `user` and `port` have keys of their own";
        found.error(&node.at("address").place, message);
    }
    // A resolver would read `10.0.1` as 10.0.0.1, and `010` as 8.
    let is_dotted_number =
        address.contains('.') && address.chars().all(|c| c.is_ascii_digit() || c == '.');
    if is_dotted_number && address.parse::<Ipv4Addr>().is_err() {
        let message = "an IPv4 `address` is four numbers from 0 to 255, with no zeros in front";
        found.error(&node.at("address").place, message);
    }
    let user = raw.user.filter(|user| !user.is_empty());
    if user.as_deref().is_some_and(|user| !is_name(user, "@\\")) {
        found.error(&node.at("user").place, "`user` is not a valid user name");
    }
    let host_key = raw.host_key.filter(|key| !key.is_empty());
    if let Some(key) = &host_key
        && russh::keys::PublicKey::from_openssh(key.trim()).is_err()
    {
        found.error(
            &node.at("hostKey").place,
            "`hostKey` is a public key, such as `ssh-ed25519 AAAA...`",
        );
    }
    let key_path = raw.key_path.filter(|path| !path.is_empty());
    let bastion = match raw.bastion {
        Some(bastion) => login(*bastion, node.at("bastion"), found),
        None => None,
    };
    Some(Login {
        address,
        user,
        port: raw.port.filter(|&port| port != 0),
        key_path: key_path.as_deref().map(expand_home),
        host_key,
        options: options(raw.options.unwrap_or_default()),
        bastion: bastion.map(Box::new),
    })
}

/// The settings as ssh_config spells them, by lower-case name.
fn options(raw: BTreeMap<String, Value>) -> BTreeMap<String, String> {
    let mut options = BTreeMap::new();
    for (key, value) in raw {
        let text = match value {
            Value::Null => continue,
            Value::Bool(true) => "yes".to_owned(),
            Value::Bool(false) => "no".to_owned(),
            Value::String(text) => text,
            other => other.to_string(),
        };
        options.insert(key.to_lowercase(), text);
    }
    options
}
