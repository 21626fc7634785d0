//! `--kubeconfig-out`: puts one cluster into a kubeconfig, and leaves the others working.

use std::path::Path;

use serde_json::{Value, json};

use crate::cli::Error;
use crate::cli::session::write_private;
use crate::config::source::Source;
use crate::config::tree;
use crate::digest::Digest;
use crate::k0s::config::merge;
use crate::report;

const LISTS: [&str; 3] = ["clusters", "users", "contexts"];

/// What the file holds; an empty map if there is none, or it is a pipe or a device.
pub fn read(path: &Path) -> Result<Value, Error> {
    if !path.is_file() || path.starts_with("/dev") {
        return Ok(json!({}));
    }
    let text = Source::read(path)?.text;
    let mut lines = text.lines().map(str::trim);
    if lines.all(|line| line.is_empty() || line.starts_with('#')) {
        return Ok(json!({}));
    }
    let documents = tree::parse("", &text, &[]).unwrap_or_default();
    match &documents[..] {
        [only] if is_kubeconfig(&only.to_value()) => Ok(only.to_value()),
        _ => Err(Error::usage(format!(
            "--kubeconfig-out: {} is not a kubeconfig, and would be lost; move it away or name another file",
            path.display()
        ))),
    }
}

fn is_kubeconfig(config: &Value) -> bool {
    let is_list = |name: &&str| match &config[name] {
        Value::Array(entries) => entries.iter().all(Value::is_object),
        other => other.is_null(),
    };
    config.is_object()
        && (config["kind"].is_null() || config["kind"] == "Config")
        && LISTS.iter().all(is_list)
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
    let keys = ["server", "certificate-authority-data"];
    keys.iter().any(|key| old[key] == new[key])
}

/// Renames a cluster or a context that has the name of ours, and leads elsewhere. Returns the new name.
fn make_way(config: &mut Value, name: &str, ours: &Value) -> Option<String> {
    let cluster = named(config, "clusters", name)["cluster"].clone();
    let context = named(config, "contexts", name)["context"].clone();
    let mark = Digest::of(format!("{cluster}{context}"));
    let other = format!("{name}-{}", &mark.short()[..6]);
    let is_foreign = !cluster.is_null() && !is_same_cluster(&cluster, ours);
    if is_foreign {
        rename(config, "clusters", "/name", name, &other);
        rename(config, "contexts", "/context/cluster", name, &other);
    }
    let leads_elsewhere = !context.is_null() && (is_foreign || context["cluster"] != name);
    if leads_elsewhere {
        rename(config, "contexts", "/name", name, &other);
    }
    (is_foreign || leads_elsewhere).then_some(other)
}

/// Whether a user's entry holds the credentials of another cluster, or of none that is listed.
fn is_taken(config: &Value, user: &str, cluster: &str) -> bool {
    let clusters: Vec<&Value> = entries(config, "contexts")
        .filter(|entry| entry["context"]["user"] == user)
        .map(|entry| &entry["context"]["cluster"])
        .collect();
    let is_ours = !clusters.is_empty() && clusters.iter().all(|name| *name == cluster);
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
fn add(config: &mut Value, new: &Value) -> Option<String> {
    let name = new["current-context"].as_str().unwrap_or_default();
    let [cluster, mut user, new_context] = LISTS.map(|list| new[list][0].clone());
    let renamed = make_way(config, name, &cluster["cluster"]);

    let asked = user["name"].as_str().unwrap_or_default();
    let mut user_name = asked.to_owned();
    while is_taken(config, &user_name, name) {
        user_name = format!("{user_name}@{name}");
    }
    user["name"] = user_name.as_str().into();
    // It may have a namespace.
    let mut context = named(config, "contexts", name).clone();
    merge(&mut context, &new_context);
    context["context"]["user"] = user_name.into();

    for (list, entry) in LISTS.into_iter().zip([cluster, user, context]) {
        set_entry(config, list, entry);
    }
    for key in ["apiVersion", "kind", "current-context"] {
        config[key] = new[key].clone();
    }
    renamed
}

pub fn write(path: &Path, new: &Value) -> Result<(), Error> {
    let mut config = read(path)?;
    let renamed = add(&mut config, new);
    write_private(path, tree::to_yaml(&config).as_bytes())?;
    if let Some(other) = renamed {
        report::warning(format!(
            "{} had another cluster under this one's name; that is now called {other}",
            path.display()
        ));
    }
    Ok(())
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
            add(&mut config, &new);
            assert_eq!(logins(&config), expected);
            assert_eq!(config["contexts"][0]["context"]["namespace"], "mine");
            assert_eq!(config["current-context"], new["current-context"]);
            let once = config.clone();
            add(&mut config, &new);
            assert_eq!(config, once);
        }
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
            let written = write(file.path(), &one("lab", "b", "2"));
            assert_eq!(written.is_ok(), is_accepted, "{text}");
            assert_eq!(std::fs::read_to_string(&file).unwrap() != text, is_accepted);
        }
    }
}
