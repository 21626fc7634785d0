use serde_json::{Value, json};

use super::*;
use crate::k0s::Role;

const HEAD: &str = "apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\n";

fn load_bytes(bytes: &[u8]) -> Result<Loaded, Invalid> {
    let variable = |name: &str| (name == "SET").then(|| "two\n#lines".to_owned());
    load(
        &[SourceText::from_reader(
            "k0sctl.yaml".to_owned(),
            None,
            bytes,
        )?],
        &LoadContext {
            variable: &variable,
            version: None,
        },
    )
}

/// The cluster with this `spec`.
pub fn cluster(spec: &Value) -> Cluster {
    load_bytes(format!("{HEAD}spec: {spec}").as_bytes())
        .unwrap_or_else(|invalid| panic!("{invalid}"))
        .cluster
}

fn findings(body: &str) -> String {
    let found = load_bytes(format!("{HEAD}{body}").as_bytes())
        .map_or_else(|invalid| invalid.0, |loaded| loaded.warnings);
    format!("{}\n", crate::text::lines(&found))
}

const PEOPLES: &str = "\
.defaults: &worker
  role: worker
  uploadBinary: yes
  environment: {RATIO: 1.30, ON: on, PORT: 0800, EMPTY: , SHA: 12e4567, ID: 12345678901234567890123, a.b: c}
  files:
    - {data: a, dst: /a, perm: 0600}
    - {data: b, name: b, dstDir: /etc/, perm: \"644\"}
x-unused: 1
metadata:
spec:
  hosts:
    - role: controller
      ssh: {address: c, user: }
      installFlags: [--enable-worker, -c /etc/own.yaml, --env A=1, --force, '']
      files:
    - <<: *worker
      ssh: {address: '[fd00::1]', port: 2222}
  k0s: {version: 1.34.3+k0s.0, config: {spec: {api: {port: 1, sans: [a]}}}}
  options: {drain: {enabled: no, gracePeriod: -1s, timeout: 0}, concurrency: {limit: 0}}
---
apiVersion: k0s.k0sproject.io/v1beta1
kind: clusterconfig
spec: {api: {port: 2}}
---
---
{apiVersion: v1, kind: Namespace, metadata: {name: app}}
";

#[test]
fn a_file_as_people_write_it() {
    let cluster = load_bytes(
        format!("{HEAD}{PEOPLES}")
            .replace("kind: Cluster\n", "kind: cluster\n")
            .as_bytes(),
    )
    .unwrap()
    .cluster;
    let [controller, worker] = &cluster.hosts[..] else {
        panic!()
    };
    assert_eq!(
        (
            controller.role,
            controller.flags.config_path(),
            controller.environment["A"].as_str()
        ),
        (Role::ControllerWorker, "/etc/own.yaml", "1")
    );
    assert_eq!(
        json!(worker.environment),
        json!({"RATIO": "1.30", "ON": "on", "PORT": "0800", "EMPTY": "", "SHA": "12e4567", "ID": "12345678901234567890123"})
    );
    assert_eq!(
        Vec::from_iter(
            worker
                .files
                .iter()
                .map(|file| (file.path.as_str(), file.mode))
        ),
        [("/a", Some(0o600)), ("/etc/b", Some(0o644))]
    );
    assert!(matches!(
        worker.binary,
        Binary::Download {
            via_operator: true,
            ..
        }
    ));
    assert_eq!(
        (
            worker.name.as_str(),
            cluster.version.as_ref().unwrap().to_string().as_str()
        ),
        ("[fd00::1]:2222", "v1.34.3+k0s.0")
    );
    assert_eq!(
        (&cluster.config()["spec"]["api"], cluster.manifests.len()),
        (&json!({"port": 2, "sans": ["a"]}), 1)
    );
    let Options { drain, limit, .. } = cluster.options;
    assert_eq!(
        (
            drain.enabled,
            drain.grace_period,
            drain.timeout.as_secs(),
            limit
        ),
        (false, None, 300, 30)
    );
}

#[test]
fn encodings_and_line_ends_do_not_matter() {
    let text = format!("{HEAD}{PEOPLES}# é\n");
    let crlf = text.replace('\n', "\r\n");
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(unit).collect::<Vec<u8>>()
    };
    let marked = format!("\u{feff}{crlf}");
    for bytes in [
        crlf.clone().into_bytes(),
        marked.clone().into_bytes(),
        utf16(&marked, u16::to_le_bytes),
        utf16(&marked, u16::to_be_bytes),
    ] {
        assert_eq!(
            load_bytes(&bytes).unwrap().cluster.digest,
            load_bytes(text.as_bytes()).unwrap().cluster.digest
        );
        assert_eq!(
            SourceText::from_reader(String::new(), None, &bytes[..])
                .unwrap()
                .bytes(),
            bytes
        );
    }
    assert!(
        load_bytes(b"a: b\n# \xe9\n")
            .err()
            .unwrap()
            .to_string()
            .contains("line 2 is not UTF-8")
    );
}

#[test]
fn every_fault_is_reported_at_once_with_its_place() {
    let faults = "\
# $SET
spec:
  hosts:
    - ssh: {adress: a, port: http}
    - role: wroker
      winRM: {address: w}
    - role: worker
      ssh: {address: b}
      environment: {A-B: planted-secret, LIST: [planted-secret]}
      installFlags:
        - --extra-kubelet-args=--token=planted-secret
        - --enable-worker
        - --debug=planted-secret
        - --kubelet-root-dir=/k
        - --taints=planted-secret
        - --labels='planted-secret
      files:
        - {data: planted-secret, dst: /a/../b, perm: 644}
        - {src: nowhere, dstDir: /d}
    - role: controller
      ssh: {address: b}
      installFlags: ['--disable-components=helm,update-prober,core-dns']
  k0s: {version: v1.31.2+k0s.0}
  options: {drain: {timeout: soon}}
";
    let doubts = "\
spec:
  hosts:
    - role: controller
      ssh: {address: a}
      noTaints: true
      installFlags: [--single, --future-flag, '--kubelet-extra-args=--foo bar']
      hooks: {aply: {before: [echo $UNSET]}}
  k0s: {config: {spec: {api: {sans: a.example}}}}
";
    let all = [
        faults,
        doubts,
        "spec: [unclosed planted-secret\n",
        "spec: {hosts: []}\n",
        "spec: 1\nspec: 2\n",
    ]
    .map(findings)
    .join("\n");
    assert!(!all.contains("planted"), "{all}");
    crate::inside::testing::golden(
        "config-errors.txt",
        &all.replace(env!("CARGO_MANIFEST_DIR"), ""),
    );
}

#[test]
fn input_beyond_the_limits_is_refused() {
    let bomb: String = (1..30)
        .map(|i| format!("x-{i}: &a{i} [*a{0}, *a{0}, *a{0}]\n", i - 1))
        .collect();
    for body in [
        format!("x-0: &a0 x\n{bomb}"),
        format!("spec: {}{}", "[".repeat(500), "]".repeat(500)),
    ] {
        let said = findings(&body);
        assert!(
            said.contains("than muster reads") || said.contains("recursion limit"),
            "{said}"
        );
    }
    assert!(findings(&"#".repeat(17 << 20)).contains("16 MiB"));
    assert!(
        findings(&format!("spec:\n  hosts:\n{}", "  - {}\n".repeat(10_001)))
            .contains("limit of 10000")
    );
}

#[test]
fn globs_and_directories_keep_their_layout() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(directory.path().join("m[1]/sub")).unwrap();
    ["m[1]/a.yaml", "m[1]/b.txt", "m[1]/sub/c.yml"]
        .iter()
        .for_each(|name| std::fs::write(directory.path().join(name), "").unwrap());
    let paths = |src: &str| {
        let text = format!(
            "{HEAD}spec: {{hosts: [{{role: single, localhost: true, files: [{{src: '{src}', dstDir: /d}}]}}]}}"
        );
        let source = SourceText::from_reader(
            String::new(),
            Some(directory.path().join("m[1]/k0sctl.yaml")),
            text.as_bytes(),
        )
        .unwrap();
        load(&[source], &LoadContext::from_environment(None))
            .unwrap()
            .cluster
            .hosts[0]
            .files
            .iter()
            .map(|file| file.path.clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(paths("."), ["/d/a.yaml", "/d/b.txt", "/d/sub/c.yml"]);
    assert_eq!(paths("**/*.{yaml,yml}"), ["/d/a.yaml", "/d/sub/c.yml"]);
    assert_eq!(paths("./sub/*"), ["/d/c.yml"]);
}

#[test]
fn content_that_hosts_share_is_held_once() {
    let host =
        |address| serde_json::json!({"role": "controller+worker", "ssh": {"address": address}});
    let cluster = cluster(&serde_json::json!({
        "hosts": [host("192.0.2.1"), host("192.0.2.2")],
        "groups": {"all": {"files": [{"data": "shared", "dst": "/etc/shared"}]}},
        "options": {"registries": {"registry.example.com": {"mirrors": ["mirror.example.com"]}}},
    }));
    let [first, second] = [0, 1].map(|host| {
        let contents = cluster.hosts[host]
            .files
            .iter()
            .filter_map(|file| match &file.content {
                super::Content::Inline(text) => Some(text.as_ptr()),
                _ => None,
            });
        Vec::from_iter(contents)
    });
    assert!(first.len() >= 2 && first == second);
}
