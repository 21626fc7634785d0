//! Files that are not yet what their author meant to hand over.

use crate::Desk;
use crate::mistakes::{CONTROLLER, HEAD, check, with_worker};

const TEMPLATE: &str = "error: this is still a template";

#[test]
fn a_template_is_named_as_one() {
    for address in [
        "'{{ ip }}'",
        "{{ .IP }}",
        "${var.ip}",
        "${{ secrets.IP }}",
        "<%= ip %>",
        "<worker-ip>",
    ] {
        let spec = format!("  hosts:\n  - role: single\n    ssh:\n      address: {address}\n");
        check(&spec, 1, TEMPLATE);
    }
    for line in [
        "{% for host in hosts %}",
        "%{ for host in hosts ~}",
        "  {{- range .Hosts }}",
    ] {
        check(
            &CONTROLLER.replace("hosts:\n", &format!("hosts:\n{line}\n")),
            1,
            TEMPLATE,
        );
    }
    for settings in [
        "environment: {TOKEN: '{{ token }}'}",
        "installFlags: ['--labels=a={{ a }}']",
    ] {
        check(&with_worker(settings, ""), 1, TEMPLATE);
    }
    check(
        &format!("<<<<<<< HEAD\n{CONTROLLER}"),
        1,
        "a merge conflict",
    );
}

#[test]
fn braces_that_are_meant_stay() {
    let hook = r#"hooks: {apply: {before: ["docker inspect -f '{{.Id}}' a"]}}"#;
    let manifest =
        "---\n{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: '{{ a }}'}}\n";
    check(&(with_worker(hook, "") + manifest), 0, "");
}

#[test]
fn terraform_output_without_raw() {
    let file = format!("{HEAD}{CONTROLLER}");
    let quoted = serde_json::json!(file);
    for output in [
        format!("<<EOT\n{file}\nEOT\n"),
        format!("k0s_cluster = <<EOT\n{file}\nEOT\n"),
        format!("{quoted}\n"),
        format!(
            "{{\n  \"k0s\": {{\n    \"sensitive\": false,\n    \"value\": {quoted}\n  }}\n}}\n"
        ),
        "k0s_cluster = <sensitive>\n".to_owned(),
    ] {
        let (code, _, said) = Desk::new().feed(&["validate", "-c", "-"], &output);
        assert!(
            code == 1 && said.contains("`terraform output -raw NAME`"),
            "{output}: {said}"
        );
    }
}

#[test]
fn a_key_at_the_wrong_level_is_shown_its_place() {
    for (settings, k0s, place) in [
        ("keyPath: a", "", "under a host's `ssh`"),
        ("", "installFlags: []", "in an entry of `spec.hosts`"),
        ("", "options: {}", "under `spec`"),
        ("", "network: {}", "under k0s.yaml's `spec`"),
        ("", "config: {dynamicConfig: true}", "under `spec.k0s`"),
        (
            "",
            "config: {spec: {podCIDR: a}}",
            "under k0s.yaml's `spec.network`",
        ),
    ] {
        check(
            &with_worker(settings, k0s),
            1,
            &format!("; it belongs {place}"),
        );
    }
}

#[test]
fn too_many_aliases_are_refused_in_words() {
    let mut file = "a0: &a0 [1, 1, 1, 1, 1, 1, 1, 1, 1]\n".to_owned();
    for level in 1..9 {
        let aliases = format!("*a{}, ", level - 1).repeat(9);
        file += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    let (code, _, said) = Desk::new().feed(&["validate", "-c", "-"], &file);
    assert!(
        code == 1 && said.contains("larger") && !said.contains('{'),
        "{said}"
    );
}
