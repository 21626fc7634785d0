//! `--merge` and `--kubeconfig-out`: puts one cluster into a kubeconfig, and leaves the others working.

use std::fs::File;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::cli::Error;
use crate::cli::private_file::{is_stream, write_private};
use crate::config::source::SourceText;
use crate::config::tree;
use crate::digest::Digest;
use crate::k0s::config::merge;
use crate::observe::local;
use crate::report;

const CA: &str = "certificate-authority-data";
const LISTS: [&str; 3] = ["clusters", "users", "contexts"];

/// What becomes of the current context.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Current {
    Switch,
    /// The next kubectl goes to the cluster that it went to before, if there was one.
    Keep,
}

/// The file that kubectl uses. Among several, a new entry in one could hide another's.
pub fn usual_path() -> Result<PathBuf, Error> {
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let mut paths: Vec<PathBuf> = std::env::split_paths(&listed).collect();
    paths.retain(|path| path != Path::new(""));
    match (&paths[..], std::env::home_dir()) {
        ([only], _) => Ok(only.clone()),
        ([], Some(home)) => Ok(home.join(".kube/config")),
        ([], None) => Err(Error::usage(
            "--merge needs a file, as neither KUBECONFIG nor HOME is set",
        )),
        _ => Err(Error::usage(
            "--merge needs a file, as KUBECONFIG lists several",
        )),
    }
}

/// What the file holds; an empty map if there is none, or it is a pipe or a device.
pub fn read(path: &Path) -> Result<Value, Error> {
    if !path.exists() || is_stream(path) {
        return Ok(json!({}));
    }
    let text = SourceText::read(path)?.text;
    let mut lines = text.lines().map(str::trim);
    if lines.all(|line| line.is_empty() || line.starts_with('#')) {
        return Ok(json!({}));
    }
    let documents = tree::parse("", &text, &[]).unwrap_or_default();
    match &documents[..] {
        [only] if is_kubeconfig(&only.to_value()) => Ok(only.to_value()),
        _ => Err(Error::usage(format!(
            "{} is not a kubeconfig, and would be lost; move it away or name another file",
            path.display()
        ))),
    }
}

fn is_list(config: &Value, name: &str) -> bool {
    match &config[name] {
        Value::Array(entries) => entries.iter().all(Value::is_object),
        other => other.is_null(),
    }
}

fn is_kubeconfig(config: &Value) -> bool {
    config.is_object()
        && (config["kind"].is_null() || config["kind"] == "Config")
        && LISTS.iter().all(|name| is_list(config, name))
}

fn entries<'a>(config: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> {
    config[list].as_array().into_iter().flatten()
}

fn named<'a>(config: &'a Value, list: &str, name: &str) -> &'a Value {
    let found = entries(config, list).find(|entry| entry["name"] == name);
    found.unwrap_or(&Value::Null)
}

/// Sets `pointer` to `new` in each entry of a list where it is `old`.
fn rename(config: &mut Value, list: &str, pointer: &str, old: &str, new: &str) {
    for entry in config[list].as_array_mut().into_iter().flatten() {
        if let Some(name) = entry.pointer_mut(pointer)
            && name == old
        {
            *name = new.into();
        }
    }
}

/// A rebuilt cluster keeps its address, and a restored one its CA.
fn is_same_cluster(old: &Value, new: &Value) -> bool {
    let keys = ["server", CA];
    keys.iter().any(|key| old[key] == new[key])
}

/// Renames the cluster and the context that have the names of ours, and lead elsewhere. Returns the new name.
fn rename_conflicting(
    config: &mut Value,
    name: &str,
    context_name: &str,
    ours: &Value,
) -> Option<String> {
    let cluster = named(config, "clusters", name)["cluster"].clone();
    let context = named(config, "contexts", context_name)["context"].clone();
    let mark = Digest::of(format!("{cluster}{context}"));
    let other = |name: &str| format!("{name}-{}", &mark.short()[..6]);
    let is_foreign = !cluster.is_null() && !is_same_cluster(&cluster, ours);
    if is_foreign {
        rename(config, "clusters", "/name", name, &other(name));
        rename(config, "contexts", "/context/cluster", name, &other(name));
    }
    let leads_elsewhere = !context.is_null() && (is_foreign || context["cluster"] != name);
    if leads_elsewhere {
        rename(
            config,
            "contexts",
            "/name",
            context_name,
            &other(context_name),
        );
        if config["current-context"] == context_name {
            config["current-context"] = other(context_name).into();
        }
    }
    (is_foreign || leads_elsewhere).then(|| other(name))
}

/// Whether a user's entry holds the credentials of another cluster or another person, or of no context.
fn is_taken(config: &Value, user: &str, cluster: &str, context: &str) -> bool {
    let users: Vec<&Value> = entries(config, "contexts")
        .filter(|entry| entry["context"]["user"] == user)
        .collect();
    // The administrator's context has the cluster's name, and may have been renamed.
    let is_same_person = context == cluster || users.iter().any(|entry| entry["name"] == context);
    let is_same_cluster = users
        .iter()
        .all(|entry| entry["context"]["cluster"] == cluster);
    let is_ours = !users.is_empty() && is_same_person && is_same_cluster;
    !is_ours && !named(config, "users", user).is_null()
}

fn set_entry(config: &mut Value, list: &str, entry: Value) {
    let mut all: Vec<Value> = entries(config, list).cloned().collect();
    match all.iter_mut().find(|old| old["name"] == entry["name"]) {
        Some(old) => *old = entry,
        None => all.push(entry),
    }
    config[list] = all.into();
}

/// Adds the one cluster of `new`. Returns the name that another was given to make way for it.
fn add(config: &mut Value, new: &Value, current: Current) -> Option<String> {
    let name = new["clusters"][0]["name"].as_str().unwrap_or_default();
    let context_name = new["current-context"].as_str().unwrap_or_default();
    let [mut cluster, mut user, new_context] = LISTS.map(|list| new[list][0].clone());
    let renamed = rename_conflicting(config, name, context_name, &cluster["cluster"]);

    // The entry may have a proxy, and an issued login is no reason to move the administrator's.
    let old = named(config, "clusters", name).clone();
    if old["cluster"][CA] == cluster["cluster"][CA] {
        let server = cluster["cluster"]["server"].clone();
        cluster = old;
        if context_name == name {
            cluster["cluster"]["server"] = server;
        }
    }

    let asked = user["name"].as_str().unwrap_or_default();
    let mut user_name = asked.to_owned();
    while is_taken(config, &user_name, name, context_name) {
        user_name = format!("{user_name}@{name}");
    }
    user["name"] = user_name.as_str().into();
    // The old context is kept for its other keys, such as a namespace.
    let mut context = named(config, "contexts", context_name).clone();
    merge(&mut context, &new_context);
    context["context"]["user"] = user_name.into();

    for (list, entry) in LISTS.into_iter().zip([cluster, user, context]) {
        set_entry(config, list, entry);
    }
    for key in ["apiVersion", "kind"] {
        config[key] = new[key].clone();
    }
    if current == Current::Switch || config["current-context"].as_str().is_none_or(str::is_empty) {
        config["current-context"] = context_name.into();
    }
    renamed
}

/// Keeps another muster from reading the file before this one has written it. The file's own lock
/// would be lost when it is replaced.
fn lock_directory(path: &Path) -> Result<File, Error> {
    let path = path
        .canonicalize()
        .or_else(|_| std::path::absolute(path))
        .map_err(local::at(path))?;
    let directory = path.parent().unwrap_or(&path);
    if !directory.exists() {
        local::make_private_directory(directory)?;
    }
    let handle = File::open(directory).map_err(local::at(directory))?;
    // Not every file system has locks, and the write is atomic without one.
    let _ = handle.lock();
    Ok(handle)
}

/// Returns the context that is current afterwards.
pub fn write(path: &Path, new: &Value, current: Current) -> Result<String, Error> {
    let _lock = lock_directory(path)?;
    let mut config = read(path)?;
    let renamed = add(&mut config, new, current);
    write_private(path, tree::to_yaml(&config).as_bytes())?;
    if let Some(other) = renamed {
        report::warning(format!(
            "{} had another cluster under this one's name; that is now called {other}",
            path.display()
        ));
    }
    Ok(config["current-context"]
        .as_str()
        .unwrap_or_default()
        .to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one(name: &str, server: &str, ca: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Config", "current-context": name,
            "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority-data": ca}}],
            "users": [{"name": "admin", "user": {"token": ca}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": "admin"}}]})
    }

    /// Each context's server and credentials, as kubectl would put them together.
    fn logins(config: &Value) -> Vec<String> {
        let login = |entry: &Value| {
            let part = |list, key| named(config, list, entry["context"][key].as_str().unwrap());
            let server = &part("clusters", "cluster")["cluster"]["server"];
            format!("{server} {}", part("users", "user")["user"]["token"]).replace('"', "")
        };
        entries(config, "contexts").map(login).collect()
    }

    #[test]
    fn other_clusters_keep_working() {
        for (new, expected) in [
            (one("lab", "b", "2"), &["a 1", "b 2"][..]),
            (one("prod", "b", "2"), &["a 1", "b 2"]),
            (one("prod", "a", "2"), &["a 2"]),
            (one("prod", "b", "1"), &["b 1"]),
        ] {
            let mut config = one("prod", "a", "1");
            config["contexts"][0]["context"]["namespace"] = "mine".into();
            add(&mut config, &new, Current::Switch);
            assert_eq!(logins(&config), expected);
            assert_eq!(config["contexts"][0]["context"]["namespace"], "mine");
            assert_eq!(config["current-context"], new["current-context"]);
            let once = config.clone();
            add(&mut config, &new, Current::Switch);
            assert_eq!(config, once);
        }
    }

    #[test]
    fn a_merge_leaves_kubectl_on_the_cluster_that_it_was_on() {
        for name in ["lab", "prod"] {
            let mut config = one("prod", "a", "1");
            add(&mut config, &one(name, "b", "2"), Current::Keep);
            assert_eq!(logins(&config), ["a 1", "b 2"]);
            assert_eq!(config["current-context"], config["contexts"][0]["name"]);
        }
    }

    #[test]
    fn an_issued_login_leaves_the_administrators() {
        let mut issued = one("prod", "a", "1");
        issued["users"][0]["user"]["token"] = "ann".into();
        issued["contexts"][0]["name"] = "ann@prod".into();
        issued["current-context"] = "ann@prod".into();
        let mut config = one("prod", "a", "1");
        for _ in 0..2 {
            add(&mut config, &issued, Current::Keep);
            assert_eq!(logins(&config), ["a 1", "a ann"]);
        }
    }

    #[test]
    fn an_entry_keeps_its_proxy_and_for_an_issued_login_its_tunnel() {
        for (context, server) in [("prod", "new"), ("ann@prod", "tunnel")] {
            let mut config = one("prod", "tunnel", "1");
            config["clusters"][0]["cluster"]["proxy-url"] = "socks5://bastion".into();
            let mut new = one("prod", "new", "1");
            new["contexts"][0]["name"] = context.into();
            new["current-context"] = context.into();
            add(&mut config, &new, Current::Keep);
            let entry = &config["clusters"][0]["cluster"];
            assert_eq!(
                [&entry["server"], &entry["proxy-url"]],
                [server, "socks5://bastion"]
            );
        }
    }

    #[test]
    fn a_file_in_shared_memory_is_a_file() {
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        let path = directory.path().join("config");
        for new in [one("prod", "a", "1"), one("lab", "b", "2")] {
            write(&path, &new, Current::Keep).unwrap();
        }
        assert_eq!(logins(&read(&path).unwrap()), ["a 1", "b 2"]);
    }

    #[test]
    fn only_a_kubeconfig_or_an_empty_file_is_written_over() {
        let file = tempfile::NamedTempFile::new().unwrap();
        for (text, is_accepted) in [
            ("", true),
            ("# soon\n", true),
            ("\u{feff}kind: Config\r\nclusters: null\r\n", true),
            ("kind: Cluster\n", false),
            ("clusters: [\n", false),
            ("kind: Config\n---\nkind: Config\n", false),
        ] {
            std::fs::write(&file, text).unwrap();
            let written = write(file.path(), &one("lab", "b", "2"), Current::Keep);
            assert_eq!(written.is_ok(), is_accepted, "{text}");
            assert_eq!(std::fs::read_to_string(&file).unwrap() != text, is_accepted);
        }
    }
}
