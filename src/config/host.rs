//! One entry of `spec.hosts`.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use super::diagnostic::Diagnostics;
use super::tree::YamlNode;
use super::values::{add_variable, host_path};
use super::{
    Binary, Connection, Environment, Host, HostId, HostName, connection, expand_home, file, hooks,
    host_flags, host_k0s_yaml, limits, uploads,
};
use crate::k0s::{Role, Version, labels, release};
use crate::text::did_you_mean;

fn environment(
    raw: Option<BTreeMap<String, Option<String>>>,
    node: &YamlNode,
    found: &mut Diagnostics,
) -> Environment {
    let mut environment = Environment::new();
    for (name, value) in raw.unwrap_or_default() {
        add_variable(
            &mut environment,
            &name,
            &value.unwrap_or_default(),
            node.at(&name),
            found,
        );
    }
    environment
}

fn role(raw: &file::Host, node: &YamlNode, found: &mut Diagnostics) -> Option<Role> {
    let name = raw.role.as_deref().unwrap_or_default();
    let role = Role::named(name);
    if role.is_none() {
        let hint = did_you_mean(name, Role::ALL.map(Role::name), "");
        let message =
            format!("a host needs a `role`: controller, controller+worker, single or worker{hint}");
        found.error(&node.at("role").place, message);
    }
    role
}

fn check_os(raw: &file::Host, node: &YamlNode, found: &mut Diagnostics) {
    const WITHOUT_SYSTEMD: [&str; 8] = [
        "alpine",
        "artix",
        "chimera",
        "devuan",
        "openwrt",
        "slackware",
        "talos",
        "void",
    ];
    if let Some(os) = trimmed(&raw.os)
        && WITHOUT_SYSTEMD.contains(&os.to_lowercase().as_str())
    {
        let problem = format!("{os} has no systemd, and muster manages no other init system");
        found.error(&node.at("os").place, problem);
    }
}

/// The `k0sBinaryPath` of the entry at `node`.
pub fn local_binary(path: &str, node: &YamlNode, found: &mut Diagnostics) -> PathBuf {
    let path = expand_home(path);
    if !path.is_file() {
        found.error(
            &node.at("k0sBinaryPath").place,
            format!("{} is not a file", path.display()),
        );
    }
    path
}

fn binary(raw: &file::Host, node: &YamlNode, found: &mut Diagnostics) -> Binary {
    let path = uploads::given(&raw.k0s_binary_path);
    let url = uploads::given(&raw.k0s_download_url);
    let upload = raw.upload_binary == Some(true);
    if raw.use_existing_k0s == Some(true) {
        if path.is_some() || url.is_some() || upload {
            let message =
                "`useExistingK0s` excludes `uploadBinary`, `k0sBinaryPath` and `k0sDownloadURL`";
            found.error(&node.at("useExistingK0s").place, message);
        }
        return Binary::Existing;
    }
    if let Some(path) = path {
        return Binary::Local(local_binary(path, node, found));
    }
    let url = url.unwrap_or(release::OFFICIAL).to_owned();
    uploads::check_url(&url, node.at("k0sDownloadURL"), found);
    Binary::Download {
        url,
        via_operator: upload,
    }
}

/// A setting without the space around it; `None` if that leaves nothing.
fn trimmed(text: &Option<String>) -> Option<String> {
    let text = text.as_deref()?.trim();
    (!text.is_empty()).then(|| text.to_owned())
}

pub fn build(
    id: HostId,
    mut raw: file::Host,
    node: &YamlNode,
    version: Option<&Version>,
    local: &mut uploads::LocalFiles,
    found: &mut Diagnostics,
) -> Option<Host> {
    let connection = connection::build(&mut raw, node, found);
    let role = role(&raw, node, found);
    let mut variables = environment(raw.environment.take(), node.at("environment"), found);
    let flags =
        role.map(|role| host_flags::build(&raw, role, &mut variables, node, version, found));

    if let Some((_, flags)) = &flags {
        limits::check_service(flags, &variables, node, found);
    }

    let private_address = trimmed(&raw.private_address);
    if private_address
        .as_ref()
        .is_some_and(|text| text.split(',').any(|ip| ip.parse::<IpAddr>().is_err()))
    {
        found.error(
            &node.at("privateAddress").place,
            "`privateAddress` is an IP address, or two with a comma between",
        );
    }
    let private_interface = trimmed(&raw.private_interface);
    if private_interface
        .as_ref()
        .is_some_and(|name| name.contains([' ', '/', ',']) || name.parse::<IpAddr>().is_ok())
    {
        found.error(
            &node.at("privateInterface").place,
            "`privateInterface` names one interface, such as eth1; an address goes in `privateAddress`",
        );
    }
    let hostname = trimmed(&raw.hostname);
    if hostname
        .as_ref()
        .is_some_and(|name| !labels::is_node_name(name))
    {
        found.error(
            &node.at("hostname").place,
            format!("`hostname` {}", labels::NODE_NAME_RULE),
        );
    }
    let install_at = node.at("k0sInstallPath");
    let install_path = trimmed(&raw.k0s_install_path)
        .map(|path| host_path(&path, "`k0sInstallPath`", install_at, found));
    if install_path
        .as_ref()
        .is_some_and(|path| path.contains(['"', '\'', '$']))
    {
        found.error(
            &install_at.place,
            "systemd cannot run a program whose path holds a quote or a dollar sign",
        );
    }
    if raw.reset == Some(true) && raw.maintenance == Some(true) {
        found.error(
            &node.at("maintenance").place,
            "`maintenance` leaves a host alone, and `reset` removes it; keep one of the two",
        );
    }
    check_os(&raw, node, found);
    let binary = binary(&raw, node, found);
    let download_environment = environment(
        raw.download_environment.take(),
        node.at("downloadEnvironment"),
        found,
    );
    let home = match &connection {
        Some(Connection::Ssh(login) | Connection::OpenSsh { login, .. }) => {
            login.user.as_ref().filter(|user| *user != "root")
        }
        _ => None,
    };
    let home = home.map_or("/root".to_owned(), |user| format!("/home/{user}"));
    let files = uploads::build(
        raw.files.take().unwrap_or_default(),
        node.at("files"),
        &home,
        local,
        found,
    );
    let hooks = hooks::build(
        raw.hooks.take().unwrap_or_default(),
        node.at("hooks"),
        found,
    );

    let (connection, (role, flags)) = (connection?, flags?);
    let name = match &connection {
        Connection::Ssh(login) | Connection::OpenSsh { login, .. } => {
            HostName::new(&login.address, login.port)
        }
        Connection::Local => HostName::new("localhost", None),
    };
    Some(Host {
        id,
        name,
        connection,
        role,
        groups: raw.groups.unwrap_or_default(),
        reset: raw.reset == Some(true),
        maintenance: raw.maintenance == Some(true),
        is_lost: false,
        flags,
        environment: variables,

        download_environment,
        binary,
        install_path,
        private_interface,
        private_address,
        hostname,
        k0s_config: host_k0s_yaml::read(node),
        os: trimmed(&raw.os),
        files,
        hooks,
    })
}
