//! Plants a secret in every string of a file, and looks for it in all that muster prints and saves.

use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

use crate::harness::Lab;

/// No other text has it, in either case.
const MARK: &str = "zq9x";

/// The ways in which a URL or a data source name holds a password, which stands for `{}`.
const CARRIERS: [&str; 5] = [
    "https://user:{}@host.invalid/path",
    "mysql://user:{}@tcp(host.invalid:3306)/k0s",
    "nats://{}@host.invalid",
    "postgres://host.invalid/k0s?sslmode=require&password={}",
    "https://host.invalid/file?X-Amz-Signature={}",
];

/// The strings that are secret whatever their shape.
const FREE_FORM: [&str; 7] = [
    "nvironment/",
    "/data",
    "/stringData/",
    "/extraArgs/",
    "/hooks/",
    "/password",
    "/checks/",
];

/// A change to every section that has strings, on top of the lab's own file.
fn documents(lab: &Lab) -> Value {
    let mut spec = lab.config.borrow().clone();
    let worker = &mut spec["hosts"][1];
    worker["environment"] = json!({"A": "a"});
    worker["downloadEnvironment"] = json!({"B": "b"});
    worker["installFlags"] = json!([
        "--cri-socket=remote:{}",
        "--kubelet-extra-args=--provider-id={}",
        "--env=C={}",
        "--labels=a={}"
    ]);
    worker["hooks"] = json!({"apply": {"before": ["true"]}});
    worker["files"] = json!([
        {"name": "n", "data": "text", "dst": "/etc/text", "user": "root", "group": "root", "perm": "0600"},
        {"src": "http://host.invalid/file", "dst": "/etc/download", "deleteStrategy": "orphan"},
    ]);
    for key in [
        "hostname",
        "privateAddress",
        "privateInterface",
        "os",
        "dataDir",
        "k0sInstallPath",
        "k0sDownloadURL",
    ] {
        worker[key] = "".into();
    }
    let config = &mut spec["k0s"]["config"]["spec"];
    config["api"] = json!({"externalAddress": "", "sans": ["a.invalid"], "extraArgs": {"v": "1"}});
    config["storage"] = json!({"kine": {"dataSource": ""}});
    config["images"]["repository"] = "".into();
    config["extensions"] = json!({"helm": {
        "repositories": [{"name": "r", "url": "https://r.invalid", "password": "p"}],
        "charts": [{"name": "c", "chartname": "oci://r.invalid/c", "namespace": "n", "values": "a: b"}],
    }});
    spec["options"] = json!({"rollout": {"checks": ["true"], "zoneLabel": "zone"}, "drain": {"podSelector": "a=b", "timeout": "1m"},
        "evictTaint": {"enabled": true, "taint": "a=b", "effect": "NoSchedule"}});
    json!([
        {"apiVersion": "k0sctl.k0sproject.io/v1beta1", "kind": "Cluster", "metadata": {"name": "c", "user": "u"}, "spec": spec},
        {"apiVersion": "k0s.k0sproject.io/v1beta1", "kind": "ClusterConfig", "spec": {"scheduler": {"extraArgs": {"v": "1"}}}},
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s", "namespace": "default"}, "stringData": {"k": "v"}},
    ])
}

fn strings(value: &Value, pointer: String) -> Vec<String> {
    let below = |key: &dyn std::fmt::Display, value| strings(value, format!("{pointer}/{key}"));
    match value {
        Value::String(_) => vec![pointer],
        Value::Array(items) => (0..)
            .zip(items)
            .flat_map(|(i, item)| below(&i, item))
            .collect(),
        Value::Object(map) => map
            .iter()
            .flat_map(|(key, item)| below(key, item))
            .collect(),
        _ => Vec::new(),
    }
}

/// Writes the documents, with each of `plants` at its place or in its `{}`.
fn write(lab: &Lab, documents: &Value, plants: &[(&String, String)]) {
    let mut documents = documents.clone();
    for (pointer, secret) in plants {
        let slot = documents.pointer_mut(pointer).unwrap();
        let old = slot.as_str().unwrap();
        *slot = if old.contains("{}") {
            old.replace("{}", secret)
        } else {
            secret.clone()
        }
        .into();
    }
    let texts: Vec<String> = documents
        .as_array()
        .unwrap()
        .iter()
        .map(|one| format!("---\n{one}\n"))
        .collect();
    std::fs::write(
        lab.path("planted.yaml"),
        texts
            .concat()
            .replace("={}", "=x")
            .replace("remote:{}", "remote:x"),
    )
    .unwrap();
}

/// The lines with a secret in them, of these commands' output, the logs and a saved plan.
fn leaks(lab: &Lab, commands: &[&str]) -> Vec<String> {
    let each = commands
        .iter()
        .map(|command| format!("\"$0\" {command} -c planted.yaml --debug; "));
    let script = format!(
        "exec 2>&1; {} cat saved.json home/.cache/muster/logs/*; rm -rf saved.json home/.cache/muster/logs",
        each.collect::<String>()
    );
    let all = lab
        .run(&["sh", "-c", &script, &crate::harness::muster_path()])
        .out;
    assert!(
        !all.contains("panicked") && !all.contains("Usage:"),
        "{all}"
    );
    all.lines()
        .filter(|line| line.to_lowercase().contains(MARK))
        .map(str::to_owned)
        .collect()
}

pub fn no_output_shows_a_secret_from_any_string_of_the_file(lab: &Lab) {
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(7),
        ..Config::default()
    });
    let passwords = (
        format!("[a-zA-Z0-9]{{0,3}}{MARK}[a-zA-Z0-9%._~-]{{2,8}}"),
        0..CARRIERS.len(),
    );
    let mut plant = |pointer: &String| {
        let (password, carrier) = (passwords.0.as_str(), passwords.1.clone())
            .new_tree(&mut runner)
            .unwrap()
            .current();
        if FREE_FORM.iter().any(|key| pointer.contains(key)) && !pointer.ends_with("dataDir") {
            password
        } else {
            CARRIERS[carrier].replace("{}", &password)
        }
    };
    let documents = documents(lab);
    let pointers = strings(&documents, String::new());
    assert!(pointers.len() > 60);
    write(lab, &documents, &[]);
    lab.muster(&["plan", "-c", "planted.yaml"]).ok();

    let patch =
        "patch --dry-run --set metadata.user=x --set spec.k0s.version=1.34.3 --unset spec.options";
    let looks = [
        "plan --verbose --out saved.json",
        "plan -o json",
        "plan -o markdown -v --out saved.json",
        "status",
    ];
    let mut found = Vec::new();
    for (pointer, look) in pointers.iter().zip(looks.iter().cycle()) {
        write(lab, &documents, &[(pointer, plant(pointer))]);
        let lines = leaks(lab, &[look, patch]);
        found.extend(lines.iter().map(|line| format!("{pointer}: {line}")));
    }

    // Runs that fail on the host, where the download and the hook print what they were given.
    let is_secret = |pointer: &&String| {
        FREE_FORM
            .iter()
            .chain(&["/files/1/src"])
            .any(|key| pointer.contains(key))
    };
    let mut plants: Vec<(&String, String)> = pointers
        .iter()
        .filter(is_secret)
        .map(|pointer| (pointer, plant(pointer)))
        .collect();
    plants.retain(|(pointer, _)| !pointer.ends_with("dataDir") && !pointer.ends_with("dataSource"));
    for (pointer, secret) in &mut plants {
        if pointer.contains("/hooks/") {
            *secret = "env >&2; false".to_owned();
        } else if pointer.ends_with("/src") {
            *secret = format!("http://user:{MARK}-pw@10.77.0.11:1/file?sig={MARK}-sig");
        }
    }
    write(lab, &documents, &plants);
    found.extend(leaks(lab, &["apply", "apply -o json"]));
    let mut documents = documents.clone();
    documents[0]["spec"]["hosts"][1]["files"] = json!([]);
    plants.retain(|(pointer, _)| !pointer.contains("/files/"));
    write(lab, &documents, &plants);
    lab.muster(&["apply", "-c", "planted.yaml"])
        .fails(&["apply.before", "A=***"]);
    found.extend(leaks(lab, &["apply -o json"]));
    assert!(found.is_empty(), "{found:#?}");
}
