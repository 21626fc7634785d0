//! Mistakes that are caught offline, each beside its near relatives.

use serde_json::{Value, json};

use super::{Desk, corpus};

pub const HEAD: &str = "apiVersion: k0sctl.k0sproject.io/v1beta1\nkind: Cluster\nspec:\n";
pub const CONTROLLER: &str = "  hosts:\n  - {role: controller, ssh: {address: 192.0.2.1}}\n";

/// The exit status of `validate`, and what it says on standard error.
fn validate(spec: &str) -> (i32, String) {
    let (code, _, said) = Desk::new().feed(&["validate", "-c", "-"], &format!("{HEAD}{spec}"));
    (code, said)
}

#[track_caller]
pub fn check(spec: &str, status: i32, words: &str) {
    let (code, said) = validate(spec);
    assert!(
        code == status && said.contains(words) && said.is_empty() == words.is_empty(),
        "{spec}\n{code}: {said}"
    );
}

pub fn with_worker(settings: &str, k0s: &str) -> String {
    format!(
        "{CONTROLLER}  - {{role: worker, ssh: {{address: 192.0.2.2}}, {settings}}}\n  k0s: {{{k0s}}}\n"
    )
}

#[test]
fn the_corpus_of_k0s_yaml_files_gets_its_verdicts() {
    for case in corpus::cases() {
        let spec = format!(
            "{CONTROLLER}  k0s: {{version: {}, config: {{spec: {}}}}}\n",
            case.version, case.spec
        );
        check(&spec, i32::from(case.verdict != "good"), case.error);
    }
}

#[test]
fn a_mistake_has_its_line_and_is_a_warning_for_an_unknown_version() {
    let config = "---\napiVersion: k0s.k0sproject.io/v1beta1\nkind: ClusterConfig\nspec:\n  NETWORK:\n    provider: calico\n    podCIRD: x\n";
    for (version, status, severity) in [
        ("v1.34.3", 1, "error"),
        ("v1.40.0", 0, "warning"),
        ("''", 1, "error"),
    ] {
        let spec = format!(
            "{CONTROLLER}  k0s: {{version: {version}, config: {{spec: {{network: {{provider: typo}}}}}}}}\n{config}"
        );
        let (code, said) = validate(&spec);
        assert_eq!((code, said.lines().count()), (status, 1), "{said}");
        assert!(said.contains(&format!(":13:5: {severity}")), "{said}");
    }
}

#[test]
fn labels_and_profiles() {
    let profiles = "version: v1.34.3, config: {spec: {workerProfiles: [{name: bignodes}]}}";
    let dynamic = format!("{profiles}, dynamicConfig: true");
    for (flag, k0s, status, words) in [
        (
            "--labels=node-role.kubernetes.io/db=",
            "",
            1,
            "`node.k0sproject.io/role=db`",
        ),
        (
            "--labels=a=b,app.kubernetes.io/name=x",
            "",
            1,
            "Kubernetes reserves",
        ),
        (
            "--kubelet-extra-args=--node-labels=kubernetes.io/role=x",
            "",
            1,
            "Kubernetes reserves",
        ),
        ("--labels=team=a/b", "", 1, "at most 63"),
        (
            "--labels=k8s.io/a=b",
            "version: v1.23.6",
            0,
            "warning: the kubelet refuses",
        ),
        (
            "--labels=topology.kubernetes.io/zone=a,x.node.kubernetes.io/b=,notk8s.io/c=\"d\"",
            "",
            0,
            "",
        ),
        (
            "--profile=big-nodes",
            profiles,
            1,
            "did you mean `bignodes`?",
        ),
        (
            "--profile=big-nodes",
            &dynamic,
            0,
            "warning: `workerProfiles` has no",
        ),
        (
            "--profile=big-nodes",
            "version: v1.34.3",
            0,
            "has to have it already",
        ),
        ("--profile bignodes", profiles, 0, ""),
        ("--profile=default", profiles, 0, ""),
    ] {
        check(
            &with_worker(&format!("installFlags: ['{flag}']"), k0s),
            status,
            words,
        );
    }
}

#[test]
fn a_proxy_has_to_spare_the_cluster() {
    let config = "config: {spec: {api: {externalAddress: lb.example.com}, network: {podCIDR: 10.50.0.0/16}}}";
    let rest = "lb.example.com,10.50.0.0/16,10.96.0.0/12,.svc";
    for (variables, words) in [
        (
            "HTTPS_PROXY: p, NO_PROXY: localhost",
            format!("`NO_PROXY: localhost,192.0.2.1,{rest}`"),
        ),
        (
            "http_proxy: p, no_proxy: 192.0.2.0/24",
            format!("`no_proxy: 192.0.2.0/24,{rest}`"),
        ),
        ("https_proxy: p", format!("`NO_PROXY: 192.0.2.1,{rest}`")),
        (
            "HTTPS_PROXY: p, NO_PROXY: '192.0.2.1, .example.com, 10.0.0.0/8'",
            String::new(),
        ),
        ("HTTPS_PROXY: p, NO_PROXY: '*'", String::new()),
        ("CONTAINERD_HTTPS_PROXY: p, HTTPS_PROXY: ''", String::new()),
    ] {
        check(
            &with_worker(&format!("environment: {{{variables}}}"), config),
            0,
            &words,
        );
    }
}

#[test]
fn files_that_are_not_ready_to_be_read() {
    let sealed = "ENC[AES256_GCM,data:AA,iv:AA,tag:AA,type:str]";
    let decrypt = "`sops -d FILE | muster apply -c -`";
    let manifest = |api: &str| {
        format!(
            "{CONTROLLER}---\n{{apiVersion: {api}, kind: K, metadata: {{name: a}}, data: {{a: '{sealed}'}}}}"
        )
    };
    check(
        &with_worker(&format!("environment: {{A: '{sealed}'}}"), ""),
        1,
        decrypt,
    );
    check(&manifest("v1"), 1, decrypt);
    check(&manifest("example.com/v1"), 0, "");
    let (code, _, said) = Desk::new().feed(
        &["validate", "-c", "-"],
        "$ANSIBLE_VAULT;1.1;AES256\n6162\n",
    );
    assert!(code == 1 && said.contains("ansible-vault view"), "{said}");

    for pasted in [
        "  - role: single\n\u{a0} \u{a0} localhost: true\n",
        "  - localhost: true\n    role:\u{a0}single\n",
        "  - localhost: true\n    role: single\u{200b}\n",
    ] {
        check(
            &format!("  hosts:\n{pasted}"),
            1,
            "no-break spaces or other unusual ones, as from a web page, are on line 6",
        );
    }
    check(&with_worker("environment: {A: 'a\u{a0}b'}", ""), 0, "");
    check(
        &with_worker("environment: {A: 'a\u{a0}b'}, rol: x", ""),
        1,
        "unknown key `rol`",
    );
    check(&with_worker("os: Alpine", ""), 1, "has no systemd");
    check(&with_worker("os: debian", ""), 0, "");
}

#[test]
fn quotes_around_a_variables_value_are_the_shells() {
    for (item, value) in [
        (r#"--env A="a,b""#, r#""a,b""#),
        ("-e A='a b'", r#""a b""#),
        (r#"--env='A="a"'"#, r#""\"a\"""#),
        (r#"--env=A={"a":"b"}"#, r#""{\"a\":\"b\"}""#),
    ] {
        let desk = Desk::new();
        desk.write(
            "k0sctl.yaml",
            &format!(
                "{HEAD}{}",
                with_worker(&format!("installFlags: [{}]", json!(item)), "")
            ),
        );
        desk.ok("render --out r");
        let written = desk.read("r/192.0.2.2/etc/k0s/k0sworker.env");
        assert!(
            written.contains(&format!("\nA={value}\n")),
            "{item}: {written}"
        );
    }
}

#[test]
fn patch_makes_no_new_mistake_and_leaves_a_last_block_as_it_is() {
    let desk = Desk::new();
    let block = "    files:\n    - dst: /a\n      data: |\n        no newline";
    desk.write("k0sctl.yaml", &format!("{HEAD}  hosts:\n  - role: single\n    localhost: true\n    installFlags: [--labels=k8s.io/a=b]\n{block}"));
    desk.ok(
        "patch --set spec.k0s.version=v1.34.3 --set spec.hosts[0].files[0].perm=0600 --env A=1",
    );
    assert!(
        desk.read("k0sctl.yaml")
            .ends_with("data: |\n        no newline")
    );
    assert!(
        desk.fails("patch --set spec.hosts[0].files[1]={dst:\t/b,data:\tb}")
            .contains("would gain a newline")
    );
    assert!(
        desk.fails("patch --set spec.k0s.config.spec.network.podCIRD=x")
            .contains("`podCIDR`")
    );

    desk.write(
        "k0sctl.yaml",
        &format!("{HEAD}  hosts:\n  - role: single\n    localhost: true\n{block}\n    os: x"),
    );
    desk.ok("patch --unset spec.hosts[0].os");
    assert!(desk.read("k0sctl.yaml").ends_with("no newline\n"));
}

#[test]
fn the_schema_has_k0s_yaml() {
    let schema: Value = serde_json::from_str(&Desk::new().ok("schema")).unwrap();
    let network = &schema["$defs"]["K0s"]["properties"]["config"]["properties"]["spec"]["properties"]
        ["network"];
    assert_eq!(network["properties"]["provider"]["enum"][0], "calico");
    let (pattern, _) = network["patternProperties"]
        .as_object()
        .unwrap()
        .iter()
        .next()
        .unwrap();
    let pattern = regex_lite::Regex::new(pattern).unwrap();
    assert!(pattern.is_match("podcidr") && !pattern.is_match("podCIRD"));
}

#[test]
fn registries_are_rendered_for_each_containerd_and_checked() {
    let desk = Desk::new();
    desk.write(
        "ca.pem",
        "\u{feff}-----BEGIN CERTIFICATE-----\r\nAA\r\n-----END CERTIFICATE-----",
    );
    let registries = "  options:\n    registries:\n      docker.io: {mirrors: [m.example.com:5000/v2/hub/, 'http://n']}\n      \
                      m.example.com:5000: {username: me, password: 'a\"b:c-secret', ca: ca.pem}\n";
    desk.write(
        "k0sctl.yaml",
        &format!("{HEAD}{}{registries}", with_worker("os: x", "")),
    );
    for (version, plugin) in [
        ("v1.35.1", "io.containerd.grpc.v1.cri"),
        ("v1.36.1", "io.containerd.cri.v1.images"),
    ] {
        let paths = desk.ok(&format!("render --out r --k0s-version {version}"));
        assert!(!paths.contains("192.0.2.1/etc/k0s/registries"));
        let drop_in: Value =
            toml::from_str(&desk.read("r/192.0.2.2/etc/k0s/containerd.d/muster-registries.toml"))
                .unwrap();
        assert_eq!(
            drop_in["plugins"],
            json!({plugin: {"registry": {"config_path": "/etc/k0s/registries"}}})
        );
    }
    let path = "r/192.0.2.2/etc/k0s/registries/docker.io/hosts.toml";
    let hosts: Value = toml::from_str(&desk.read(path)).unwrap();
    let capabilities = json!(["pull", "resolve"]);
    let first = json!({"capabilities": capabilities, "override_path": true, "ca": "/etc/k0s/registries/m.example.com:5000/ca.pem", "header": {"Authorization": "Basic bWU6YSJiOmMtc2VjcmV0"}});
    assert_eq!(
        hosts["host"],
        json!({"https://m.example.com:5000/v2/hub": first, "http://n": {"capabilities": capabilities}})
    );
    assert_eq!(desk.mode(path), 0o600);

    for (entry, words) in [
        ("'https://r': {}", "named as in an image"),
        ("'../x': {}", "named as in an image"),
        (
            "r: {mirrors: ['https://u:secret@m']}",
            "an entry of its own",
        ),
        ("r: {password: secret}", "takes a `username`"),
        ("'*': {username: u, password: secret}", "every registry"),
        ("r: {ca: nowhere.pem}", "cannot be read"),
    ] {
        let (code, said) = validate(&format!(
            "{CONTROLLER}  options: {{registries: {{{entry}}}}}\n"
        ));
        assert!(
            code == 1 && said.contains(words) && !said.contains("secret"),
            "{entry}: {said}"
        );
    }
    check(
        &format!("{CONTROLLER}  options: {{airgap: true}}\n"),
        1,
        "needs `spec.k0s.version`",
    );
}

#[test]
fn patch_finds_a_key_of_k0s_yaml_in_any_letter_case() {
    let desk = Desk::new();
    let config = "  k0s: {version: v1.34.3, config: {spec: {api: {sans: [a b]}, network: {podcidr: 10.1.0.0/16}}}}\n";
    desk.write("k0sctl.yaml", &format!("{HEAD}{CONTROLLER}{config}"));
    desk.ok("patch --set spec.k0s.config.spec.network.podCIDR=10.2.0.0/16");
    assert!(desk.read("k0sctl.yaml").contains("{podcidr: 10.2.0.0/16}"));
    desk.ok(
        r#"patch -p {"spec":{"k0s":{"config":{"spec":{"Network":{"podCIDR":"10.3.0.0/16"}}}}}}"#,
    );
    assert!(desk.read("k0sctl.yaml").contains("{podcidr: 10.3.0.0/16}"));
    desk.fails("patch --set spec.k0s.config.spec.api.sans[1]=c/d");
}

#[test]
fn only_the_address_that_the_cluster_uses_has_to_be_outside_its_ranges() {
    for (settings, status, words) in [
        ("os: x", 1, "error: 10.100.0.1 is inside"),
        ("privateInterface: eth1", 0, "warning: 10.100.0.1 is inside"),
        ("privateAddress: 192.0.2.9", 0, ""),
        (
            "installFlags: [--kubelet-extra-args=--node-ip=192.0.2.9]",
            0,
            "",
        ),
    ] {
        let spec = with_worker(settings, "version: v1.34.3, config: {spec: {}}");
        check(&spec.replace("192.0.2.2", "10.100.0.1"), status, words);
    }
}

#[test]
fn a_registry_with_a_login_does_not_offer_it_to_the_mirror_of_all() {
    let desk = Desk::new();
    let registries = "  options: {registries: {'*': {mirrors: ['m:443']}, m: {username: a, password: b}, r: {username: c, password: d}}}\n";
    desk.write(
        "k0sctl.yaml",
        &format!("{HEAD}{}{registries}", with_worker("os: x", "")),
    );
    desk.ok("render --out r");
    let hosts: Value =
        toml::from_str(&desk.read("r/192.0.2.2/etc/k0s/registries/r/hosts.toml")).unwrap();
    assert_eq!(hosts["host"]["https://m:443"], Value::Null);
    assert_eq!(
        hosts["host"]["https://r"]["header"]["Authorization"],
        "Basic Yzpk"
    );
}

#[test]
fn a_recipient_of_backups_is_a_public_key_and_no_other_text_is_repeated() {
    let public = "age1nktr9564qsfpr4p9ldq9sfx83g0kvqg0seyc4fd68uuea54n0yesahy48z";
    let file = |text: &str| format!("{CONTROLLER}  options: {{encryptBackupsTo: [{text}]}}\n");
    check(&file(public), 0, "");
    for text in [&public[..40], "AGE-SECRET-KEY-1PRIVATE"] {
        let (code, said) = validate(&file(text));
        assert!(
            code == 1 && said.contains("begins with `age1`") && !said.contains(text),
            "{said}"
        );
    }
}
